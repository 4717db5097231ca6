"""The four formats, their verification and the manifest."""
