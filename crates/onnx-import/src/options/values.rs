//! The values that the caller gives for small inputs.

use crate::Error;
use crate::fact::{Fact, Int, Number};
use crate::limits::MAX_ELEMENTS;

/// The elements of `1`, `true`, `0.5,2` or `[[1,2],[3,4]]`, in row-major order.
pub(crate) fn parse(text: &str) -> Result<Vec<Number>, String> {
    let element = |text: &str| {
        let text = text.trim_matches(|c: char| c.is_whitespace() || "[]".contains(c));
        if let Ok(truth) = text.to_lowercase().parse() {
            return Ok(Number::from_bool(truth));
        }
        let number = text.parse().map(Number::Int);
        number
            .or_else(|_| text.parse().map(Number::Float))
            .map_err(|_| format!("`{text}` is not a number, true or false"))
    };
    text.split(',').map(element).collect()
}

/// `fact` with these elements, which its shape and type must hold.
pub(crate) fn assign(input: &str, fact: Fact, elements: &[Number]) -> Result<Fact, Error> {
    let is_held = |element: Number| {
        let held = element.convert(fact.dtype);
        held.is_some_and(|held| fact.dtype.is_float() || held.float() == element.float())
    };
    let problem = if fact.count() > MAX_ELEMENTS as Int {
        format!("it is {fact}, and the limit is {MAX_ELEMENTS} elements")
    } else if fact.count() != elements.len() as Int {
        format!(
            "it is {fact}, which has {} elements and not {}",
            fact.count(),
            elements.len()
        )
    } else if let Some(element) = elements.iter().find(|&&element| !is_held(element)) {
        format!("{} cannot hold {}", fact.dtype, element.float())
    } else {
        return Ok(fact.filled(|at| Some(elements[at])));
    };
    Err(Error::BadValue {
        input: input.to_owned(),
        problem,
    })
}
