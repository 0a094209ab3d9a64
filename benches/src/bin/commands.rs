//! The CPU time and the peak memory of whole commands on large inputs. It needs GNU `time`, and `npumem` beside it.
//!
//! ```text
//! commands [WORD]    only the rows that have this word
//! ```

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use npumem::trace::{Device, Event, Log, RecordingBuilder};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const REQUESTS: u64 = 10_000_000;
const LAYERS: u64 = 1000;
/// The last word of each is in the corpus.
const ON_THE_CORPUS: [&str; 7] = [
    "replay models/traces/llama7b_long_train.csv.gz",
    "plan packing/somas/pangu_2.6B.csv",
    "run --device mock models/somas/resnet50_train.ir.gz",
    "plan --recompute --capacity 12GiB training/step_llama1b_full.json.gz",
    "plan --recompute --capacity 60GiB training/step_llama8b_full.json.gz",
    "plan --recompute --capacity 30GiB training/step_llama8b_lora.json.gz",
    "plan --recompute --capacity 22GiB --link 25GB training/step_llama8b_lora.json.gz",
];

fn main() -> Result<()> {
    let word = std::env::args().nth(1).unwrap_or_default();
    println!("| Command | CPU time | Memory |\n|---|---|---|");
    type Writer = fn(&Path) -> Result<()>;
    let generated: [(&str, Writer); 2] = [
        ("a pool's recording", write_recording),
        ("a lifetime CSV", write_lifetimes),
    ];
    for (kind, write) in generated {
        let title = format!("replay of {REQUESTS} requests in {kind}");
        if title.contains(&word) {
            let file = std::env::temp_dir().join(format!("npumem-bench-{}", std::process::id()));
            let outcome = write(&file).and_then(|()| measure(&title, "replay", &file));
            fs::remove_file(file)?;
            outcome?;
        }
    }
    let Some(corpus) = std::env::var_os("NPUMEM_CORPUS") else {
        println!("\nThe rest is left out, as NPUMEM_CORPUS is not set.");
        return Ok(());
    };
    for row in ON_THE_CORPUS.iter().filter(|row| row.contains(&word)) {
        let (command, file) = row.rsplit_once(' ').ok_or("a row has no file")?;
        measure(row, command, &Path::new(&corpus).join(file))?;
    }
    Ok(())
}

fn measure(title: &str, command: &str, file: &Path) -> Result<()> {
    let output = Command::new("time")
        .args(["-f", "%U %S %M"])
        .arg(std::env::current_exe()?.with_file_name("npumem"))
        .args(command.split(' '))
        .arg(file)
        .stdout(Stdio::null())
        .output()
        .map_err(|error| format!("cannot run GNU time: {error}"))?;
    let text = String::from_utf8(output.stderr)?;
    let last = text.lines().last().unwrap_or_default();
    match Vec::<f64>::from_iter(last.split(' ').flat_map(str::parse))[..] {
        [user, system, kibibytes] if output.status.success() => {
            println!(
                "| {title} | {:.2} s | {:.0} MB |",
                user + system,
                kibibytes * 1024.0 / 1e6
            );
            Ok(())
        }
        _ => Err(format!("{title} failed: {text}").into()),
    }
}

/// Training steps: each layer keeps a block until its turn in the backward pass, which needs one more.
fn events() -> impl Iterator<Item = Event> {
    let allocate = |block, layer: u64| Event::Allocate {
        block,
        stream: 0,
        bytes: [512, 1 << 16, 1 << 20, 1 << 23][layer as usize % 4] * (1 + layer % 7),
    };
    (0..REQUESTS)
        .step_by(2 * LAYERS as usize)
        .flat_map(move |first| {
            let forward = (0..LAYERS).map(move |layer| allocate(first + layer, layer));
            let backward =
                (0..LAYERS)
                    .rev()
                    .zip(first + LAYERS..)
                    .flat_map(move |(layer, block)| {
                        [
                            allocate(block, layer),
                            Event::Free {
                                block: first + layer,
                            },
                            Event::Free { block },
                        ]
                    });
            forward.chain(backward)
        })
}

fn write_recording(file: &Path) -> Result<()> {
    let mut log = Log::new(Device::default(), 0, usize::MAX);
    events().for_each(|event| log.push(event, RecordingBuilder::UNKNOWN));
    let mut bytes = log.to_bytes(None);
    bytes.push(Log::END);
    Ok(fs::write(file, bytes)?)
}

fn write_lifetimes(file: &Path) -> Result<()> {
    let mut out = BufWriter::new(File::create(file)?);
    writeln!(out, "id,lower,upper,size")?;
    // Blocks of one step have different remainders.
    let mut births = [(0, 0); 2 * LAYERS as usize];
    let slot = |block| (block % (2 * LAYERS)) as usize;
    for (time, event) in events().enumerate() {
        match event {
            Event::Allocate { block, bytes, .. } => births[slot(block)] = (time, bytes),
            Event::Free { block } => {
                let (birth, bytes) = births[slot(block)];
                writeln!(out, "{block},{birth},{time},{bytes}")?;
            }
            _ => {}
        }
    }
    Ok(out.flush()?)
}
