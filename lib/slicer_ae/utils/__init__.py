"""Files, memory, processes and progress bars: nothing that is specific to autoencoders."""
