"""Lists the formats of Label Studio, HICO-DET, Action Genome and plain CSV."""

from sgg_d2.data.formats import action_genome, hico, label_studio, plain_csv
from sgg_d2.data.formats.base import Format

# Their keys and file names are their own, and looser tests of other formats might claim them.
FIRST: tuple[Format, ...] = (label_studio.FORMAT, hico.FORMAT, action_genome.FORMAT)
FORMATS: tuple[Format, ...] = (plain_csv.FORMAT,)
