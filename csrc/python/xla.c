/* The handlers that XLA calls for a kernel, on its own threads. A warm execution never takes the
 * GIL, so it waits for no Python thread. */
#include "python/site.h"

#include <fenv.h>

#include "xla/frame.h"

enum { ARENA_ALIGNMENT = 256 };

static _Atomic int64_t launches;

typedef struct {
    at_xla_frame frame;
    at_site *site;
    at_plan *plan;
    at_recipe recipe; /* the plan's, with a script that reports to this execution */
    int raised;       /* the number of the script's exception, or -1 */
    at_error error;
    at_failure failure;
    at_registers registers;
    at_call call;
    at_argument memory[AT_MAX_ARGUMENTS];
} execution;

/* Arguments. */

static bool read_traced(execution *self, const at_view *view, at_scalar *scalar) {
    const at_dtype_info *dtype = &at_dtypes[view->dtype];
    union {
        at_register words[2];
        float narrow[2];
    } bits = {0};
    if (!at_xla_copy(&self->frame, AT_TO_HOST, &bits, at_address(view->data), (size_t)dtype->size,
                     &self->error))
        return false;
    if (view->dtype == AT_COMPLEX64) {
        scalar->parts[0] = bits.narrow[0];
        scalar->parts[1] = bits.narrow[1];
        return true;
    }
    if (dtype->kind != 'c')
        bits.words[0] = at_register_of(bits.words[0], view->dtype);
    memcpy(scalar->parts, &bits, sizeof scalar->parts);
    return true;
}

/* Those that are the same in every execution are an attribute, and else the last operand. */
static bool read_given(execution *self, at_register numbers[][2]) {
    const xla_CallFrame *call = self->frame.call;
    size_t size = (size_t)self->site->given_count * sizeof *numbers;
    if (call->args.size > self->site->operand_count)
        return at_xla_copy(&self->frame, AT_TO_HOST, numbers,
                           call->args.args[call->args.size - 1]->data, size, &self->error);
    const xla_Array *packed = at_xla_array(call, "numbers");
    if (size != (packed ? packed->size * sizeof(int64_t) : 0))
        return at_fail(&self->error, AT_VALUE_ERROR, "XLA gave other numbers than JAX traced");
    if (packed)
        memcpy(numbers, packed->data, size);
    return true;
}

static bool read_operand(execution *self, const at_parameter *parameter, const xla_Buffer *buffer,
                         at_argument *argument) {
    at_view view;
    if (!at_xla_view(&self->frame, buffer, &view, &self->error))
        return false;
    if (parameter->source == AT_TRACED_NUMBER) {
        *argument = (at_argument){AT_SCALAR, .scalar = parameter->type};
        return read_traced(self, &view, &argument->scalar);
    }
    view.readonly = parameter->source != AT_WRITTEN_BUFFER;
    if (parameter->source == AT_UNREAD_ARRAY) { /* its strides stay zero */
        view.ndim = parameter->ndim;
        memcpy(view.shape, parameter->shape, sizeof view.shape);
    }
    *argument = (at_argument){AT_ARRAY, .view = view};
    return true;
}

static bool read_arguments(execution *self) {
    xla_Buffer *const *operand = self->frame.call->args.args;
    at_register numbers[AT_MAX_ARGUMENTS][2];
    bool done = read_given(self, numbers);
    for (int at = 0, given = 0; done && at < self->site->count; at++) {
        const at_parameter *parameter = &self->site->parameters[at];
        at_argument *argument = &self->memory[at];
        if (parameter->source == AT_CONSTANT) {
            *argument = (at_argument){AT_TOKEN, .token = 0};
        } else if (parameter->source == AT_GIVEN_NUMBER) {
            *argument = (at_argument){AT_SCALAR, .scalar = parameter->type};
            memcpy(argument->scalar.parts, numbers[given++], sizeof *numbers);
        } else {
            done = read_operand(self, parameter, *operand++, argument);
        }
    }
    return done;
}

/* Plans. */

static bool fits_results(const execution *self, const at_plan *plan) {
    for (int at = 0; at < plan->recipe->output_count; at++) {
        const at_output *output = &plan->recipe->outputs[at];
        const xla_Buffer *buffer = self->frame.call->rets.rets[plan->places[at]];
        for (int axis = 0; axis < output->ndim; axis++)
            if (Py_MAX(self->registers.values[output->shape[axis]].integer, 0) !=
                buffer->dims[axis])
                return false;
    }
    return true;
}

/* If so, the registers are ready for its script's body. */
static bool suits(execution *self, const at_plan *plan) {
    const at_script *script = &plan->recipe->recipe.script;
    at_key key;
    at_plan_key(plan, self->memory, self->site->count, &key);
    at_registers_free(&self->registers);
    return key.length == plan->key_length &&
           memcmp(key.words, plan->key, key.length * sizeof *key.words) == 0 &&
           at_registers_copy(&self->registers, script, script->constants) &&
           at_evaluate(script->shapes, self->registers.values, self->memory) &&
           at_evaluate(script->scalars, self->registers.values, self->memory) &&
           fits_results(self, plan);
}

static bool find_plan(execution *self) {
    for (self->plan = self->site->newest; self->plan; self->plan = self->plan->older)
        if (suits(self, self->plan))
            return true;
    self->plan = at_site_plan(self->site, self->memory, &self->failure);
    return self->plan &&
           (suits(self, self->plan) ||
            at_fail(&self->error, AT_OVERFLOW_ERROR,
                    "a size or a subscript that follows from the arguments does not fit in int64"));
}

/* Running. */

static execution *execution_of(const at_script *script) {
    return (execution *)((const char *)script - offsetof(execution, recipe.script));
}

static void note_raise(const at_script *script, int number, const at_register registers[]) {
    (void)registers; /* they stay as they are, since the script ends */
    execution_of(script)->raised = number;
}

static bool announce(const at_script *script, const int64_t grid[3], const at_geometry *geometry) {
    return at_plan_announce(execution_of(script)->plan, grid, geometry);
}

/* XLA can fail only the execution that is under way, so one that may fault is waited for. */
static bool launch(execution *self) {
    const at_recipe *recipe = &self->recipe;
    if (!recipe->fault_word || self->frame.place.platform == AT_CPU)
        return at_recipe_run(recipe, &self->call, &self->error);
    (void)pthread_mutex_lock(&self->plan->fault_word_mutex);
    bool done = at_recipe_run(recipe, &self->call, &self->error);
    at_error *later = done ? &self->error : NULL;
    done = AT_ON_DEVICE(recipe->device, later,
                        recipe->device->backend->wait(self->frame.stream, later)) &&
           done;
    self->call.fault = __atomic_exchange_n(recipe->fault_word, 0, __ATOMIC_RELAXED);
    (void)pthread_mutex_unlock(&self->plan->fault_word_mutex);
    return done;
}

static bool launch_with_arena(execution *self) {
    at_call *call = &self->call;
    at_place place = self->recipe.device->place;
    int64_t needed = Py_MAX(self->registers.values[self->plan->recipe->arena].integer, 0);
    int64_t size = needed + ARENA_ALIGNMENT;
    at_argument *arena = &self->memory[call->count];
    *arena = (at_argument){AT_ARRAY, .view = {.place = place, .dtype = AT_UINT8}};
    at_mask_add(&call->fresh, call->count++);
    if (place.platform != self->frame.place.platform) { /* XLA's arrays are staged */
        call->missing_bytes = size;
        return launch(self);
    }
    void *memory = NULL;
    if (!at_xla_allocate(&self->frame, size, &memory, &self->error))
        return false;
    arena->view.data = at_host_pointer(memory);
    arena->view.data.offset += -arena->view.data.offset & (ARENA_ALIGNMENT - 1);
    bool done = launch(self);
    at_xla_release(&self->frame, size, memory);
    return done;
}

static bool add_results(execution *self) {
    at_call *call = &self->call;
    for (int at = 0; at < self->plan->recipe->output_count; at++) {
        at_argument *result = &self->memory[call->count];
        at_mask_add(&call->fresh, call->count++);
        result->kind = AT_ARRAY;
        if (!at_xla_view(&self->frame, self->frame.call->rets.rets[self->plan->places[at]],
                         &result->view, &self->error))
            return false;
    }
    return true;
}

static bool store_numbers(execution *self) {
    for (int at = 0; at < self->plan->number_count; at++) {
        const at_host_result *number = &self->plan->numbers[at];
        const at_register *value =
            number->source < 0 ? number->constant : &self->registers.values[number->source];
        at_view view;
        if (!at_xla_view(&self->frame, self->frame.call->rets.rets[number->place], &view,
                         &self->error) ||
            !at_xla_copy(&self->frame, AT_TO_DEVICE, at_address(view.data), value,
                         (size_t)at_dtypes[view.dtype].size, &self->error))
            return false;
    }
    return true;
}

static bool run(execution *self) {
    at_call *call = &self->call;
    at_script *script = &self->recipe.script;
    self->recipe = self->plan->recipe->recipe;
    script->raise = note_raise;
    script->announce = script->announce ? announce : NULL;
    call->frame = (at_frame){self->memory, self->registers.values};
    call->count = self->site->count;
    call->fresh = AT_NO_MASK;
    call->missing_bytes = call->queue.launches = 0;
    /* Nobody sees the buffers of an execution that fails, so the script needs no rehearsal. */
    bool done =
        add_results(self) && (self->plan->recipe->arena < 0 ? launch : launch_with_arena)(self);
    launches += call->queue.launches;
    return done && !call->fault && store_numbers(self);
}

static bool find_site(execution *self, const xla_CallFrame *call) {
    const int64_t *number = at_xla_integer(call, "site");
    const at_site *site = self->site = number ? at_site_numbered(*number) : NULL;
    return (site && call->args.size >= site->operand_count &&
            call->rets.size == site->result_count) ||
           at_fail(&self->error, AT_VALUE_ERROR,
                   "this computation calls a kernel that JAX has not traced in this process; trace "
                   "the function that it was compiled from first, as jax.eval_shape does");
}

static bool execute(execution *self, const xla_CallFrame *call, at_platform platform) {
    if (!find_site(self, call) || !at_xla_frame_open(&self->frame, call, platform, &self->error))
        return false;
    return self->frame.place.index < 0 || (read_arguments(self) && find_plan(self) && run(self));
}

static xla_Error *report(execution *self, const xla_CallFrame *call) {
    at_failure *failure = &self->failure;
    /* A fault comes before whatever the script has made of the values that it spoilt. */
    if (self->call.fault)
        at_failure_of_fault(failure, self->call.fault);
    else if (self->raised >= 0)
        at_failure_of_raise(failure, self->plan, self->raised, self->registers.values);
    else if (!failure->message)
        at_failure_of_error(failure, &self->error);
    xla_Error *error = at_xla_error(call, failure->message ? failure->message : "out of memory",
                                    failure->lacks_memory);
    free(failure->message);
    return error;
}

static xla_Error *handle(const xla_CallFrame *call, at_platform platform) {
    if (at_xla_answer_metadata(call))
        return NULL;
    /* XLA's threads flush subnormal numbers to zero, and any that we start would inherit that. */
    fenv_t theirs;
    (void)fegetenv(&theirs);
    (void)fesetenv(FE_DFL_ENV);
    execution self; /* too large to clear */
    self.raised = -1;
    self.call.fault = 0;
    self.error.kind = AT_MEMORY_ERROR;
    self.error.message[0] = '\0';
    self.failure = (at_failure){0};
    self.registers.values = NULL;
    xla_Error *error = execute(&self, call, platform) ? NULL : report(&self, call);
    at_registers_free(&self.registers);
    (void)fesetenv(&theirs);
    return error;
}

static xla_Error *handle_on_cpu(const xla_CallFrame *call) {
    return handle(call, AT_CPU);
}

static xla_Error *handle_on_cuda(const xla_CallFrame *call) {
    return handle(call, AT_CUDA);
}

static PyObject *xla_handlers(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return Py_BuildValue("{sNsN}", "cpu", PyCapsule_New(handle_on_cpu, NULL, NULL), "CUDA",
                         PyCapsule_New(handle_on_cuda, NULL, NULL));
}

static PyObject *count_xla_launches(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromLongLong(launches);
}

static PyMethodDef functions[] = {
    {"xla_handlers", xla_handlers, METH_NOARGS, NULL},
    {"count_xla_launches", count_xla_launches, METH_NOARGS, NULL},
    {0},
};

int at_add_xla(PyObject *module) {
    return PyModule_AddFunctions(module, functions);
}
