"""``rational-info review``."""

from contextlib import suppress
from typing import Annotated

import typer

from rational_info.cli import inputs
from rational_info.cli.console import plain, short_errors, stdout
from rational_info.experiments.output import check_writable


def review(
    file: inputs.File,
    logits: inputs.Logits = False,
    label: inputs.Label = None,
    id: inputs.Id = None,
    text: inputs.Text = None,
    image: inputs.Image = None,
    classes: inputs.Classes = None,
    samples: inputs.Samples = None,
    out: inputs.Out = None,
    same_ids: inputs.SameIds = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 is any free one.")] = 0,
) -> None:
    """Look at doubtful labels one at a time in your browser. Each answer sharpens the audit of all the others."""
    out = out or inputs.default_out(file)
    with short_errors():
        source = inputs.read(file, classes, logits=logits, label=label, id=id, text=text, image=image, samples=samples)
        from rational_info.review.answers import sole_writer
        from rational_info.review.server import listening
        from rational_info.review.session import Session

        check_writable(out)
        with sole_writer(out / inputs.ANSWERS):
            log, _ = inputs.saved_answers(source, out, same_ids)
            session = Session(source.audit, log, source.samples)
            with listening(session, f"Label review of {file.name}", port) as (server, address):
                stdout.print(f"Open {address}", style="bold")
                stdout.print(plain(f"Each answer is saved to {log.path}. Stop with Ctrl-C."))
                with suppress(KeyboardInterrupt):
                    server.serve_forever()
    stdout.print(f"\n{session.audit.verdict()}")
    stdout.print("For the report and the corrected labels, run rational-info audit on this file with --export FILE.")
