from adapter import wrap_sessions

wrap_sessions()
