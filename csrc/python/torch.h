/* Reads PyTorch's tensors through functions that its libraries export. Its Python methods, and
 * even its DLPack exchange table, cost a third of a launch for three tensors. */
#ifndef AT_PYTHON_TORCH_H
#define AT_PYTHON_TORCH_H

#include "python/module.h"

#include "layout/view.h"

bool at_is_tensor(PyObject *object);

/* All but the stream. False, with no exception, unless its memory simply holds its values and a
 * kernel may use them. */
bool at_read_tensor(PyObject *object, at_view *);

bool at_read_torch_stream(int index, void **stream);

/* Moves the version counter, by which autograd notices that a saved tensor has changed. */
void at_tensor_mark_written(PyObject *object);

/* Whether a tracer or a dispatch mode observes this thread's operators, or tensors may carry
 * tangents. */
bool at_torch_is_observed(void);

#endif
