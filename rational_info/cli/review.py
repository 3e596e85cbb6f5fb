"""``rational-info review``."""

from contextlib import suppress
from typing import Annotated

import typer

from rational_info.cli import results
from rational_info.cli.console import plain, short_errors, stdout
from rational_info.cli.inputs import Inputs, with_inputs
from rational_info.files import check_writable


@with_inputs
def review(
    inputs: Inputs,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 is any free one.")] = 0,
) -> None:
    """Look at doubtful labels one at a time in your browser. Each answer sharpens the audit of all the others."""
    with short_errors():
        results.check_targets(inputs)
        source = inputs.read()
        from rational_info.review.answers import check_reviewable, sole_writer
        from rational_info.review.server import listening
        from rational_info.review.session import Session

        check_reviewable(source.audit, "The review page asks about one label a sample")
        check_writable(inputs.out_folder)
        with sole_writer(inputs.answers_file):
            log, _ = inputs.saved_answers(source)
            session = Session(source.audit, log, source.samples, source.base_ids)
            with listening(session, f"Label review of {inputs.file.name}", port) as (server, address):
                stdout.print(f"Open {address}", style="bold")
                stdout.print(plain(f"Each answer is saved to {log.path}. Stop with Ctrl-C."))
                with suppress(KeyboardInterrupt):
                    server.serve_forever()
        result = results.write(inputs, source, session.answers)
    stdout.print(f"\n{result.verdict()}")
    results.print_written(inputs)
    stdout.print("For every corrected label, run rational-info audit with the same options and --export FILE.")
