from .errors import BctError as BctError
