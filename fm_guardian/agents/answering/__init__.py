"""Reading the dialog that an agent waits at, and answering it."""
