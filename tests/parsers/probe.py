"""Runs beside the engines: `probe.py PARSER JOBS RESULTS`. A job is a list of flags with their values."""

import argparse
import json
import sys
from importlib.metadata import version
from pathlib import Path


class Rejected(Exception):
    pass


def sglang():
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    return parser


def sglang_router():
    from sglang_router.router_args import RouterArgs

    parser = argparse.ArgumentParser()
    RouterArgs.add_cli_args(parser, use_router_prefix=False)
    return parser


def vllm():
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    return ServeSubcommand().subparser_init(FlexibleArgumentParser().add_subparsers())


def reject(message):
    raise Rejected(message)


def parse(parser, flags):
    return parser.parse_args([word for flag in flags for word in flag])


def verdict(parser, flags, required):
    """The whole command is parsed in the end, less the flags that are turned down by themselves."""
    rejected = {}
    try:
        parse(parser, flags)
    except Rejected:
        for flag in flags[required:]:
            try:
                parse(parser, [*flags[:required], flag])
            except Rejected as error:
                rejected[flag[0]] = [flag, str(error)]
    kept = [flag for flag in flags if flag[0] not in rejected]
    # argparse takes the start of a longer flag, which may mean something else.
    names = {
        flag[0].split("=")[0].split(".")[0].replace("_", "-") for flag in kept if flag[0].startswith("--")
    }
    known = {name.replace("_", "-") for name in parser._option_string_actions}
    result = {"rejected": list(rejected.values()), "abbreviated": sorted(names - known)}
    try:
        return result | {"parsed": vars(parse(parser, kept))}
    except Rejected as error:
        return result | {"error": str(error)}


def main(name, jobs, results):
    parser = {"sglang": sglang, "sglang-router": sglang_router, "vllm": vllm}[name]()
    parser.error = reject
    required = 0 if name == "sglang-router" else 1
    verdicts = [verdict(parser, flags, required) for flags in json.loads(Path(jobs).read_text())]
    Path(results).write_text(json.dumps({"version": version(name), "verdicts": verdicts}, default=str))


if __name__ == "__main__":
    main(*sys.argv[1:])
