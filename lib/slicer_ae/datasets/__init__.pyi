from .phantoms import make_phantoms as make_phantoms
