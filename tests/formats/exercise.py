"""What the damage tests and the fuzzers do with a model's files, and what they hold us to."""

import skainet
from skainet.architectures import describe
from skainet.formats import open_checkpoint


def read_everything(source):
    checkpoint = open_checkpoint(source)
    dict(checkpoint.config)
    for tensor in checkpoint.tensors.values():
        assert tensor.data.nbytes == tensor.nbytes
    describe(checkpoint)
    checkpoint.read_vocabulary()


def complaint(source):
    """Why a source is refused, or None. Any failure must be ours, and one short, printable line."""
    try:
        read_everything(source)
    except skainet.SkainetError as error:
        message = str(error)
        assert message.isprintable(), ascii(message)
        assert len(message) < 2000
        return message.replace(str(source), "SOURCE")
    return None
