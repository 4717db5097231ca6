"""`migrate`: reads training scripts without running them, and writes a copy for the NPU."""
