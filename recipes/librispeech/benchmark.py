"""The benchmark's command line. experiment.py does the work."""

import logging
import signal
from pathlib import Path

import click

from asrlm.cli.messages import replace_parameters_with_flags
from asrlm.cli.options import POSITIVE_INT
from asrlm.utils.errors import InputError


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.argument("corpus", required=False)
@click.option(
    "-o", "--output", default="benchmark", metavar="DIR", help="For the results and the cache."
)
@click.option("--dev", multiple=True, metavar="SET", help="Tune on SET. Default: every dev*.")
@click.option("--test", multiple=True, metavar="SET", help="Report on SET. Default: every test*.")
@click.option(
    "--model",
    default="small",
    metavar="NAME",
    help="The acoustic model. Default: small (wav2vec2).",
)
@click.option("--lm", metavar="LM", help="The n-gram. Default: the bundled one.")
@click.option("--rescore", multiple=True, metavar="LM", help="A neural LM. Repeat it for several.")
@click.option(
    "--nbest", type=POSITIVE_INT, default=50, metavar="N", help="The N-best list size. Default: 50."
)
@click.option("--limit", type=POSITIVE_INT, metavar="N", help="Use only N utterances of each set.")
@click.option(
    "--normalise",
    type=click.Choice(["default", "case", "none", "whisper"]),
    default="default",
    help="The text normalisation for scoring.",
)
@click.option("--download", is_flag=True, help="Download the sets that CORPUS lacks.")
@click.option("--mirror", metavar="URL", help="The archives' base URL. Default: openslr.org.")
def main(
    corpus: str | None,
    output: str,
    dev: tuple[str, ...],
    test: tuple[str, ...],
    model: str,
    lm: str | None,
    rescore: tuple[str, ...],
    nbest: int,
    limit: int | None,
    normalise: str,
    download: bool,
    mirror: str | None,
) -> None:
    """Tune on dev sets, and report every stage on test sets. Run it again to resume.

    CORPUS is a LibriSpeech directory. A SET is a name in it, or the path of a manifest, a Kaldi or
    LibriSpeech directory, or an emissions file.
    """
    from experiment import ExperimentOptions, run_experiment  # Imports NumPy and Numba.

    options = ExperimentOptions(
        corpus_directory=corpus,
        output_directory=Path(output),
        dev_sets=dev,
        test_sets=test,
        model=model,
        lm=lm,
        rescore=rescore,
        nbest_size=nbest,
        max_utterances=limit,
        normalise=normalise,
        should_download=download,
        mirror_url=mirror,
    )
    try:
        print(run_experiment(options))
    except (InputError, OSError) as error:
        raise click.ClickException(replace_parameters_with_flags(str(error), main)) from None


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    for logger_name in ("asrlm", "librispeech"):
        logging.getLogger(logger_name).setLevel(logging.INFO)
    # SIGTERM then raises KeyboardInterrupt, so that partial files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main(prog_name="recipes/librispeech/run")
