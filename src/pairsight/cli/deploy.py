"""Commands that hand a run to other people: a report, a server and an export."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pairsight.cli import data_options, options
from pairsight.core.console import printable
from pairsight.core.errors import InputError, import_extra


@data_options.for_evaluating
def report(
    run: options.Run,
    data: options.OtherData = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="[default: RUN/report.html]")] = None,
    named_data: Annotated[
        Path | None, Option("--data", metavar="DATA", help="The same as the argument DATA.")
    ] = None,
    changes: options.Set = None,
    device: options.Device = "auto",
    *,
    data_settings: data_options.Given,
) -> None:
    """Write one self-contained HTML file about a run."""
    if data and named_data and data != named_data:
        raise InputError(f"Both {data} and --data {named_data} name the data. Give one of them.")
    from pairsight.data.dataset import DataSettings
    from pairsight.reports.page import write_report

    model = options.open_run(run, changes, device, data_settings.get("skip_unusable"))
    path = write_report(model, out, data or named_data, DataSettings(**data_settings))
    print(printable(str(path)))


def serve(
    run: options.Run,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    pairs: options.Pairs = None,
    changes: options.Set = None,
    device: options.Device = "auto",
    encoding: data_options.Encoding = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(metavar="SITE", help="Let this site's pages read the answers. Repeat for each."),
    ] = None,
) -> None:
    """Serve predictions over HTTP, with a page to drop photos on."""
    for module in ("fastapi", "fastapi_offline", "uvicorn", "python_multipart"):
        import_extra(module, "serve")
    from pairsight.serving.origins import as_origin

    origins = [as_origin(address) for address in allow_origin or ()]
    from pairsight.serving.server import serve as run_server

    model = options.open_run(run, changes, device)
    predictor = model.predictor(pairs, encoding=encoding)
    run_server(predictor, host, port, run=model, allow_origins=origins)


def export(
    run: options.Run,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the ONNX model.")],
    pairs: options.Pairs = None,
    changes: options.Set = None,
    overwrite: options.Overwrite = False,
    encoding: data_options.Encoding = None,
) -> None:
    """Write an ONNX model, with its labels and preprocessing, that runs without torch."""
    for module in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(module, "onnx")
    from pairsight.serving.export import check_export_folder, export_onnx

    check_export_folder(out, overwrite, [pairs])
    predictor = options.open_run(run, changes, "cpu").predictor(pairs, encoding=encoding)
    export_onnx(predictor, out, overwrite)
    print(printable(f"Wrote {out}. Try it with: python {out / 'predict.py'} PHOTO"))
