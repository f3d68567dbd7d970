from .api.compare import compare as compare
from .api.import_files import import_cbioportal as import_cbioportal
from .api.import_files import import_expression as import_expression
from .api.import_files import import_mutations as import_mutations
from .api.import_files import import_table as import_table
from .errors import BctError as BctError
