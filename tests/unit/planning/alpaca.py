"""A made-up engine. As in llama.cpp, `-n` counts tokens and a repo holds one file for each variant."""

from types import MappingProxyType

from preheat.engines.benchmarking import BenchmarkTool
from preheat.engines.protocol import Abilities, Engine, Launch, token_count
from preheat.spec.vocabulary import Vocabulary


class _Alpaca(Engine):
    name = "alpaca.cpp"
    command = ("alpaca-server",)
    port = 8080
    rendezvous_port = 50052
    one_gpu_a_node = False
    disaggregates = False
    key_env = "ALPACA_KEY"
    env = caches = MappingProxyType({})
    phases = ()
    busy_metrics = ("alpaca:processing",)
    served_metrics = ("alpaca:served_total",)
    load_route = ("/slots", "busy")
    ignore_eos = token_prompts = True
    flush_path = None
    vocabulary = Vocabulary(
        aliases={"-m": "model", "-n": "predict", "-c": "ctx-size", "-l": "listen"},
        owned={"port": "listen"},
        refused={"daemon": "preheat keeps it running"},
        hub_flags=("vocoder",),
        credentials=("ALPACA_KEY",),
        variants=True,
    )
    benchmark_tool = BenchmarkTool(
        lambda run: ["alpaca-bench", run.model_path, f"-n={run.flags.value('predict')}", "--out"]
    )

    def gpus(self, tensor, pipeline, flags):
        return tensor, tensor

    def check(self, shape, hardware):
        return ()

    def with_drafts(self, flags, locate):
        return flags

    def launch(self, seat):
        file = next((path for path in seat.model_files if path.endswith(".gguf")), seat.shape.variant)
        flags = seat.flags.with_default("-c", "2048")
        return Launch(("-m", f"{seat.model_path}/{file}", "-l", str(seat.port), *flags.words), (seat.port,))

    def abilities(self, shape):
        return Abilities(model=shape.model, max_model_len=token_count(shape.flags.value("ctx-size")))

    def unread_files(self, paths, use):
        return {path for path in paths if not path.endswith(f"-{use.variant}.gguf")}


ENGINE = _Alpaca()
