"""Commands that hand a run to other people: a report, a server and an export."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pairsight.cli import options
from pairsight.core.console import printable
from pairsight.core.errors import import_extra


def report(
    run: options.Run,
    out: Annotated[Path | None, Option(metavar="FILE", help="[default: RUN/report.html]")] = None,
    data: Annotated[
        Path | None, Option("--data", metavar="DATA", help="By default, the run's own.")
    ] = None,
    device: options.Device = "auto",
) -> None:
    """Write one self-contained HTML file about a run."""
    from pairsight.inference.model import load
    from pairsight.reports.page import write_report

    print(printable(str(write_report(load(run, device=device), out, data))))


def serve(
    run: options.Run,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    pairs: options.Pairs = None,
    device: options.Device = "auto",
) -> None:
    """Serve predictions over HTTP, with a page to drop photos on."""
    for module in ("fastapi", "uvicorn", "python_multipart"):
        import_extra(module, "serve")
    from pairsight.inference.model import load
    from pairsight.serving.server import serve as run_server

    run_server(load(run, device=device).predictor(pairs), host, port)


def export(
    run: options.Run,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the ONNX model.")],
    pairs: options.Pairs = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write an ONNX model, with its labels and preprocessing, that runs without torch."""
    for module in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(module, "onnx")
    from pairsight.inference.model import load
    from pairsight.serving.export import export_onnx

    export_onnx(load(run, device="cpu").predictor(pairs), out, overwrite)
    print(printable(f"Wrote {out}. Try it with: python {out / 'predict.py'} PHOTO"))
