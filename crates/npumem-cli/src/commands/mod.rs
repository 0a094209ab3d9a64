//! The commands, with their examples.

mod doctor;
mod dump;
mod who;

use clap::{CommandFactory, Parser};
use npumem::analysis::estimate::{EstimateOptions, NO_PYTHON};
use npumem::analysis::make_fit::LaunchOptions;
use npumem::analysis::{
    AnalysisError, CardsOptions, CheckOptions, FitOptions, ImportOptions, PlanOptions,
    ReplayOptions, RunOptions, Verdict,
};

use crate::terminal::Terminal;

/// Plans, checks and runs the device memory of ML models.
#[derive(Debug, Parser)]
#[command(
    name = "npumem",
    version,
    after_help = "\
Inputs are recognised by content, gzip included; `-` is standard input.
Exit status: 0 yes; 1 no (does not fit, check failed, bad values); 2 bad usage or input; 3 unknown."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,

    /// Print one JSON object on standard output, and nothing else there.
    #[arg(long, global = true, display_order = 900)]
    pub(crate) json: bool,

    /// Log each phase to standard error; repeat for more. RUST_LOG overrides it.
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 901)]
    pub(crate) verbose: u8,
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Say whether a PyTorch script, or a model by its name, would fit a card.
    #[command(after_help = "\
It needs npumem's Python package, and no card. Our flags come before the script, and its own after it.

Examples:
  npumem estimate --card 910B train.py --batch 8
  npumem estimate --card 910B --ranks 8 --max=--batch train.py
  npumem estimate --card 910B --model Qwen/Qwen2.5-7B --train lora --seq 4096
  npumem estimate --card 910B --model Qwen/Qwen2.5-7B --serve --context 32768")]
    Estimate(Box<EstimateOptions>),
    /// Run a PyTorch script as it is, so that its training fits the card.
    #[command(after_help = "\
It needs npumem's Python package. Our flags come before the script, and its own after it.

Examples:
  npumem launch train.py --batch 8
  npumem launch --budget 20GiB --host 100GiB train.py
  torchrun --nproc-per-node 8 -m npumem launch train.py")]
    Launch(LaunchOptions),
    /// Plan a lifetime CSV, graph JSON, ONNX model, SOMAS dump, memory snapshot or profile.
    #[command(after_help = "\
Ctrl-C keeps the best plan so far.

Examples:
  npumem plan model.onnx --dim batch=8 --card 910B --report plan.html
  npumem plan step.json --capacity 60GiB --recompute --output plan.json
  npumem plan lifetimes.csv --time-limit 10 --output plan.csv
  npumem plan graph.json --single-stream --reorder --explain logits")]
    Plan(Box<PlanOptions>),
    /// Verify anyone's plan: a CSV with offsets, a SOMAS dump, or a graph with its plan JSON.
    #[command(after_help = "\
A plan JSON is checked under the options that it records; flags override them.

Examples:
  npumem check plan.csv
  npumem check graph.json plan.json --any-order
  npumem check CPU_somas_tensor_offset_0.ir")]
    Check(Box<CheckOptions>),
    /// Write the kernel graph of an ONNX model or SOMAS dump.
    #[command(
        after_help = "Example:\n  npumem import model.onnx --dim batch=8 --output graph.json"
    )]
    Import(Box<ImportOptions>),
    /// Find the largest value of a model's dimension that fits.
    #[command(after_help = "\
Examples:
  npumem fit resnet.onnx --card 910B4 --max batch
  npumem fit llama.onnx --capacity 8GiB --dtype float16 --max past --dim batch=1 --dim seq=1 --dim total=past+seq")]
    Fit(Box<FitOptions>),
    /// Say why a job ran out of memory, from its log or recordings, and what other allocators would need.
    #[command(after_help = "\
Examples:
  npumem replay error.log
  npumem replay ranks/
  npumem replay oom_snapshot.pickle --card 910B --report why.html
  npumem replay ASCEND_PROFILER_OUTPUT
  npumem replay long_run.pickle --guide three_steps.pickle --no-virtual-memory
  npumem replay profile.json --no-virtual-memory --snapshot memory.pickle")]
    Replay(Box<ReplayOptions>),
    /// List the known cards, with what a job gets of each.
    Cards(CardsOptions),
    /// Plan a graph, lay it on a device and execute it with self-checking kernels.
    #[command(after_help = "\
Each kernel writes a pattern and checks that its inputs still hold their producers' patterns; no operator is
computed. The exit status is 1 if a value is lost, the mock finds a race, or the graph does not fit.
A dump holds those patterns, which include NaNs when they are read as floats.

Examples:
  npumem run model.onnx --dim batch=8 --device mock
  npumem run graph.json --device mock --steps 10 --dump-config dump.json
  npumem run graph.json --plan plan.json --no-verify --device ascend:1")]
    Run(Box<RunOptions>),
    /// Find the kernels that last touched an address.
    Who(who::Args),
    /// Read dump files and folders.
    Dump(Box<dump::Args>),
    /// Find CANN, list devices, and run the device conformance checks.
    Doctor(doctor::Args),
    /// Print a completion script for a shell.
    #[command(
        after_help = "Example:\n  npumem completions bash > ~/.local/share/bash-completion/completions/npumem"
    )]
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub(crate) fn run(self, terminal: &Terminal) -> Result<Verdict, AnalysisError> {
        match self {
            Self::Plan(options) => {
                terminal.keep_the_best_on_ctrl_c();
                terminal.ask(&*options)
            }
            Self::Estimate(options) => terminal.ask(&*options),
            Self::Launch(_) => Err(AnalysisError::failed(NO_PYTHON)),
            Self::Check(options) => terminal.ask(&*options),
            Self::Import(options) => terminal.ask(&*options),
            Self::Fit(options) => terminal.ask(&*options),
            Self::Replay(options) => terminal.ask(&*options),
            Self::Cards(options) => terminal.ask(&options),
            Self::Run(options) => terminal.ask(&*options),
            Self::Who(args) => who::run(&args, terminal),
            Self::Dump(args) => dump::run(&args, terminal),
            Self::Doctor(args) => doctor::run(&args, terminal),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "npumem", &mut script);
                terminal.print_line(String::from_utf8_lossy(&script).trim_end())?;
                Ok(Verdict::Yes)
            }
        }
    }
}
