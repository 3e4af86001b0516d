"""The state that the screens show, and the threads that compute it. No module here has a widget."""
