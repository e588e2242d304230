// A made-up model, in the cookbook's format.
import { Badge } from "./widgets.jsx";

const COMMON = ["--model-path {{MODEL_NAME}}", "--trust-remote-code"];
const TAIL = ["--host {{HOST_IP}}", "--port {{PORT}}"];
const cell = (hw, quant, strategy, nodes, flags, more = {}) => ({
  match: { hw, variant: "default", quant, strategy, nodes },
  verified: true,
  env: [],
  flags: [...COMMON, ...flags, ...TAIL],
  ...more,
});

export const config = {
  modelName: "Kestrel",
  modelNames: { "default|fp8": "aviary/Kestrel-FP8", "b200|default|fp8": "aviary/Kestrel-B", default: "aviary/Kestrel" },
  dockerImages: { h200: "aviary/sglang:hopper", b200: "aviary/sglang:1", "b200|bf16|fast": "aviary/sglang:draft" },
  placeholders: { PORT: { target: "command", default: "31000" }, CURL_HOST: { target: "curl", default: "localhost" } },
  benchmarkCommands: {
    speed: `python3 -m sglang.bench_serving \\
      --random-range-ratio 0.5 --max-concurrency {{MAX_CONCURRENCY}}`,
    numPromptsByConc: { 2: 10, 128: 300 },
  },
  multiNodeHints: { h200: ["export NCCL_SOCKET_IFNAME=eth9", "export NCCL_CROSS_NIC=1"] },

  playgroundFeatures: {
    attention: {
      knobs: [
        { id: "tp", values: [null, 2, 4, 8, 16, { value: 32, disable: { hw: ["h200"] }, disableReason: "Too wide." }] },
        { id: "dpAttn", values: [null, false, 2, 4], disable: [{ when: { cpOn: [true] }, reason: "Pick one." }] },
        { id: "cp", values: [null, 1, 8] },
      ],
    },
    moe: {
      backend: {
        options: [
          { id: null },
          { id: "marlin", flags: ["--moe-runner-backend marlin"] },
          { id: "megamoe", flags: ["--moe-a2a-backend megamoe"], requiresHw: ["b200"] },
        ],
      },
      megamoeQuant: {
        stripEnv: ["DISPATCH"],
        options: [
          { id: "w4a8", env: ["MEGA=8"] },
          { id: "w4a4", flags: ["--enable-w4a4-mxfp4-megamoe"], env: ["MEGA=4"] },
        ],
      },
      ep: { values: [null, 1, 2, 16] },
    },
    parsers: {
      items: [
        { id: "reasoning", flag: "--reasoning-parser qwen3" },
        { id: "toolCall", flag: "--tool-call-parser qwen3_coder" },
      ],
    },
    speculative: {
      options: [
        { id: "current" },
        { id: "off" },
        { id: "mtp", flags: ["--speculative-algorithm EAGLE", "--speculative-num-steps 2"] },
        {
          id: "dspark",
          flags: ["--speculative-algorithm DSPARK", "--speculative-draft-model-path aviary/Chick"],
          disable: [
            { when: { dpAttnOn: [true] }, reason: "The draft needs plain attention." },
            { when: { hw: ["h200"], quant: ["fp8"] }, reason: "No draft for this build." },
          ],
        },
      ],
    },
    pdDisagg: {
      modes: [
        { id: "off" },
        { id: "prefill", flags: ["--load-balance-method round_robin"] },
        { id: "decode", flags: ["--skip-server-warmup"], env: ["PATIENCE=9"] },
      ],
      transferBackends: [{ id: "nixl" }, { id: "mooncake", env: ["POOL=on"] }],
      ibDevices: [{ id: "auto" }, "mlx5_2"],
      router: {
        port: 8100,
        command: `python3 -m sglang_router.launch_router \\
          --pd-disaggregation --prefill http://<prefill-host>:{{PREFILL_PORT}} 8998 \\
          --decode http://<decode-host>:{{DECODE_PORT}} --port {{ROUTER_PORT}} --policy random`,
      },
    },
    hicache: { backends: [{ id: null }, { id: "file" }], writePolicies: [{ id: "auto" }, { id: "write_back" }] },
    flagSelects: [
      {
        id: "replay",
        showWhen: (selection) => selection.spec === "dspark",
        stripPrefixes: ["--enable-linear-replayssm-spec"],
        options: [
          { id: "off" },
          {
            id: "on",
            flags: ["--enable-linear-replayssm-spec"],
            disable: { pdMode: ["prefill"] },
            disableReason: "Prefill never verifies.",
          },
        ],
      },
      {
        id: "kv",
        stripPrefixes: ["--kv-cache-dtype"],
        options: [{ id: "auto" }, { id: "fp8", flags: (rows, base) => [`--kv-cache-dtype fp8_${base.hw === "b200" ? "e4m3" : "e5m2"}`] }],
      },
    ],
  },

  get cells() {
    return [
      cell("h200", "fp8", "steady", "multi-2", ["--tp 8", "--pp-size 2", "--reasoning-parser qwen3"]),
      cell("b200", "fp8", "wide", "single", [
        "--tp-size 8", "--dp 2", "--enable-dp-attention", "--enable-dp-lm-head", "--ep-size 8",
        "--moe-a2a-backend deepep", "--kv-cache-dtype fp8_e5m2",
        "--speculative-algorithm NEXTN", "--speculative-eagle-topk 1", "--enable-linear-replayssm-spec",
      ], { env: ["DISPATCH=64", "GREETING='good day'"] }),
      cell("b200", "bf16", "fast", "single", [
        "--tp-size=8", "--speculative-algorithm DSPARK", "--speculative-draft-model-path aviary/Chick",
        `--preferred-sampling-params '{"top_k": 5}'`, "--cuda-graph-bs-decode 1 2 4",
      ], { verified: false }),
    ];
  },
};
