//! Integer expressions over dimension names, as users bind them and as exporters write them.

/// Bounds the recursion of parsing, evaluating and dropping.
const MAX_TERMS: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Expr {
    Number(i64),
    Name(String),
    Binary(Operator, Box<Expr>, Box<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
}

impl Expr {
    /// Parses `+ - * / // %`, brackets, `min(..)` and `max(..)`. Division rounds down.
    pub(crate) fn parse(text: &str) -> Result<Expr, String> {
        let mut parser = Parser {
            rest: text,
            terms: 0,
        };
        let expr = parser.sum()?;
        match parser.rest.trim() {
            "" => Ok(expr),
            rest => Err(format!("unexpected `{rest}`")),
        }
    }

    /// The names that it uses, with repeats.
    pub(crate) fn names(&self) -> Vec<&str> {
        match self {
            Expr::Number(_) => Vec::new(),
            Expr::Name(name) => vec![name],
            Expr::Binary(_, left, right) => [left.names(), right.names()].concat(),
        }
    }

    /// `None` for an unknown name, an overflow or a division by zero.
    pub(crate) fn evaluate(&self, lookup: &dyn Fn(&str) -> Option<i64>) -> Option<i64> {
        let (operator, left, right) = match self {
            Expr::Number(number) => return Some(*number),
            Expr::Name(name) => return lookup(name),
            Expr::Binary(operator, left, right) => {
                (operator, left.evaluate(lookup)?, right.evaluate(lookup)?)
            }
        };
        match operator {
            Operator::Add => left.checked_add(right),
            Operator::Subtract => left.checked_sub(right),
            Operator::Multiply => left.checked_mul(right),
            Operator::Divide => left.checked_div_euclid(right),
            Operator::Remainder => left.checked_rem_euclid(right),
            Operator::Min => Some(left.min(right)),
            Operator::Max => Some(left.max(right)),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    terms: usize,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest
            .trim_start()
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn chain(
        &mut self,
        operators: &[(&str, Operator)],
        operand: fn(&mut Self) -> Result<Expr, String>,
    ) -> Result<Expr, String> {
        let mut left = operand(self)?;
        while let Some(&(_, operator)) = operators.iter().find(|(token, _)| self.eat(token)) {
            left = Expr::Binary(operator, left.into(), operand(self)?.into());
        }
        Ok(left)
    }

    fn sum(&mut self) -> Result<Expr, String> {
        self.chain(
            &[("+", Operator::Add), ("-", Operator::Subtract)],
            Self::product,
        )
    }

    fn product(&mut self) -> Result<Expr, String> {
        use Operator::*;
        self.chain(
            &[
                ("*", Multiply),
                ("//", Divide),
                ("/", Divide),
                ("%", Remainder),
            ],
            Self::term,
        )
    }

    fn closed(&mut self, expr: Expr) -> Result<Expr, String> {
        if self.eat(")") {
            Ok(expr)
        } else {
            Err("a `)` is missing".to_owned())
        }
    }

    fn term(&mut self) -> Result<Expr, String> {
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return Err(format!("it has more than {MAX_TERMS} terms"));
        }
        if self.eat("(") {
            let inner = self.sum()?;
            return self.closed(inner);
        }
        if self.eat("-") {
            return Ok(Expr::Binary(
                Operator::Subtract,
                Expr::Number(0).into(),
                self.term()?.into(),
            ));
        }
        let text = self.rest.trim_start();
        let end = text
            .find(|c: char| !c.is_alphanumeric() && !"_.:".contains(c))
            .unwrap_or(text.len());
        let word;
        (word, self.rest) = text.split_at(end);
        if word.is_empty() {
            return Err("a number or a name is missing".to_owned());
        }
        if word.starts_with(|c: char| c.is_ascii_digit() || c == '.') && !word.contains(':') {
            return word
                .parse()
                .map(Expr::Number)
                .map_err(|_| format!("`{word}` is not a 64-bit whole number"));
        }
        if !self.eat("(") {
            return Ok(Expr::Name(word.to_owned()));
        }
        let operator = match word {
            "min" | "Min" => Operator::Min,
            "max" | "Max" => Operator::Max,
            _ => return Err(format!("`{word}` is not a function; there are min and max")),
        };
        let arguments = self.chain(&[(",", operator)], Self::sum)?;
        self.closed(arguments)
    }
}

#[cfg(test)]
mod tests {
    use super::Expr;

    fn value(text: &str) -> Option<i64> {
        Expr::parse(text)
            .ok()?
            .evaluate(&|name| (name == "seq").then_some(7))
    }

    #[test]
    fn follows_the_usual_precedence() {
        assert_eq!(value("2 + 3*seq - 1"), Some(22));
        assert_eq!(value("((seq - 1)//2) + 1"), Some(4));
        assert_eq!(value("2*Min(1024, seq, 9) % 5"), Some(4));
        assert_eq!(value("10 - 2 - -3"), Some(11));
    }

    #[test]
    fn refuses_what_has_no_value() {
        let deep = "(".repeat(100_000);
        for text in [
            "",
            "1.5",
            "seq +",
            "(1",
            "1)",
            "4k",
            "1/0",
            "past",
            "9223372036854775807+1",
            &deep,
        ] {
            assert_eq!(value(text), None, "{text:.20}");
        }
    }
}
