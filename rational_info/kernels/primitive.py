from rational_info.kernels import plain


def evaluate(logits, target, request):
    return plain.evaluate(logits, target, request), None


def backend_for(*tensors):
    return None


def tally(state, parts, target, ignore_index):
    plain.tally(state, parts, target, ignore_index)
