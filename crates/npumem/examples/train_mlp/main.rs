//! Trains a small network on the mock device, through the facade alone.
//!
//! With `--recompute` it trains a deeper one, in less memory than its activations need.

mod mlp;

use npumem::reuse::Rules;

fn main() -> Result<(), mlp::Failure> {
    let settings = npumem::Executor::builder();
    let mut trainer = if std::env::args().any(|argument| argument == "--recompute") {
        let setup = mlp::Setup {
            tanh_layers: 8,
            capacity: Some(7 << 10),
        };
        mlp::Trainer::with(setup, Rules::new(), 0, settings)?
    } else {
        mlp::Trainer::new(Rules::new(), 0, settings)?
    };
    println!("training on {}", trainer.executor.stream().context().info());
    for step in 0..=200 {
        let loss = trainer.step()?;
        if step % 40 == 0 {
            println!("step {step:>3}: loss {loss:.5}");
        }
    }
    let weights = trainer.finish()?;
    println!(
        "{} weights trained, and the mock found no race",
        weights.len() / 4
    );
    Ok(())
}
