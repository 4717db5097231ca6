"""Training on NPUs: Huawei's TensorFlow adapter, the proof that it was used, and the rehearsal.

api.py starts a watcher, and hooks.py tells it of every session and call. The watcher is a CardRun
or a Rehearsal. With several ranks, both make the checks in sharing.py.
"""
