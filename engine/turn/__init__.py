"""Work that takes time: planning a request to its end, calling a model, running tools."""
