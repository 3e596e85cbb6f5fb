"""``rational-info review``."""

from contextlib import suppress
from typing import Annotated

import typer

from rational_info.cli import inputs, results
from rational_info.cli.console import plain, short_errors, stdout
from rational_info.files import check_writable


def review(
    file: inputs.File,
    task: inputs.Task = "multiclass",
    logits: inputs.Logits = False,
    label: inputs.Label = None,
    id: inputs.Id = None,
    text: inputs.Text = None,
    image: inputs.Image = None,
    score: inputs.Score = None,
    classes: inputs.Classes = None,
    ignore_index: inputs.IgnoreIndex = -100,
    samples: inputs.Samples = None,
    out: inputs.Out = None,
    answers: inputs.Answers = None,
    same_ids: inputs.SameIds = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 is any free one.")] = 0,
) -> None:
    """Look at doubtful labels one at a time in your browser. Each answer sharpens the audit of all the others."""
    out = out or inputs.default_out(file)
    answers = answers or inputs.default_answers(file, out)
    with short_errors():
        results.check_targets(out, None, [file, samples, answers])
        columns = {"label": label, "id": id, "text": text, "image": image, "score": score}
        source = inputs.read(
            file, classes, task=task, logits=logits, ignore_index=ignore_index, samples=samples, **columns
        )
        from rational_info.review.answers import check_reviewable, sole_writer
        from rational_info.review.server import listening
        from rational_info.review.session import Session

        check_reviewable(source.audit, "The review page asks about one label a sample")
        check_writable(out)
        with sole_writer(answers):
            log, _ = inputs.saved_answers(source, answers, same_ids)
            session = Session(source.audit, log, source.samples, source.base_ids)
            with listening(session, f"Label review of {file.name}", port) as (server, address):
                stdout.print(f"Open {address}", style="bold")
                stdout.print(plain(f"Each answer is saved to {log.path}. Stop with Ctrl-C."))
                with suppress(KeyboardInterrupt):
                    server.serve_forever()
        result = results.write(file, source, session.answers, out)
    stdout.print(f"\n{result.verdict()}")
    stdout.print(plain(f"Wrote into {out}: {results.SUSPECTS}, {results.REPORT}"))
    stdout.print("For every corrected label, run rational-info audit with the same options and --export FILE.")
