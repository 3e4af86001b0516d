"""The messages between the recorder and the observer, and the channel that carries them."""
