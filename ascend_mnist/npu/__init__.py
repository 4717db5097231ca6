"""A user's training script: on a card with proof, as a rehearsal, or on several cards.

api.py starts a watcher, and hooks.py tells it of every session and call. The watcher is a CardRun
or a Rehearsal. With several ranks, both make the checks in sharing.py.
"""
