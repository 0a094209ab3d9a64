//! Asks whether three buffers fit, and reads the answer as data and as text.

use mem_analysis::{AnalysisError, Answer, Asker, CapacityOptions, Input, PlanOptions};

const LIFETIMES: &str = "id,lower,upper,size\na,0,2,4096\nb,1,3,1024\nc,2,4,4096\n";

fn main() -> Result<(), AnalysisError> {
    let input = Input::from_bytes("three.csv", LIFETIMES.as_bytes(), Default::default())?;
    let mut options = PlanOptions::default();
    options.memory = CapacityOptions::exactly(8192);
    let asker = Asker::default();
    let answer = options.answer(input, &asker)?;
    println!(
        "The peak is {} bytes.\n\n{}",
        answer.peak_bytes,
        answer.text(asker.spelling)
    );
    Ok(())
}
