//! Trains a small network on the mock device, through the facade alone.

mod mlp;

use npumem::reuse::Rules;

fn main() -> Result<(), mlp::Failure> {
    let mut trainer = mlp::Trainer::new(Rules::new(), 0, npumem::Executor::builder())?;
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
