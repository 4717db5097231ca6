from adapter import load_native_library

load_native_library()
