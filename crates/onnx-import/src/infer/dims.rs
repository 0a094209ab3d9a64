//! Finds a model's symbolic dimensions, and gives them the caller's values.

use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};

use crate::fact::{Fact, Int, Number};
use crate::ir::{Block, Declared, Dim, Program, ValueId};
use crate::options::expr::Expr;
use crate::options::values;
use crate::{Error, Options};

/// A 0 counts as one, as some exporters write it for an open dimension.
fn symbols(declared: &Option<Box<Declared>>) -> impl Iterator<Item = &str> {
    let dims = declared
        .iter()
        .flat_map(|declared| declared.dims.iter().flatten());
    dims.filter_map(|dim| match dim {
        Dim::Symbol(symbol) | Dim::Zero(symbol) => Some(&**symbol),
        Dim::Fixed(_) => None,
    })
}

/// Each input's dimensions that the file gives as 0, by the names under which they can be bound.
fn zero_dims(program: &Program) -> impl Iterator<Item = (ValueId, &str)> {
    program.main.inputs.iter().flat_map(|&input| {
        let declared = program[input].declared.iter();
        let dims = declared.flat_map(|declared| declared.dims.iter().flatten());
        dims.filter_map(move |dim| match dim {
            Dim::Zero(name) => Some((input, &**name)),
            _ => None,
        })
    })
}

/// The symbols of the inputs in order of appearance, without formulas over the others such as `2*seq`.
pub(crate) fn free_dims(program: &Program) -> Vec<String> {
    let mut all = HashSet::new();
    let inputs = program
        .main
        .inputs
        .iter()
        .flat_map(|&input| symbols(&program[input].declared));
    let in_order: Vec<&str> = inputs.filter(|symbol| all.insert(*symbol)).collect();
    let is_formula = |symbol: &str| match Expr::parse(symbol) {
        Ok(Expr::Name(_)) | Err(_) => false,
        Ok(formula) => formula.names().iter().all(|name| all.contains(name)),
    };
    in_order
        .into_iter()
        .filter(|symbol| !is_formula(symbol))
        .map(str::to_owned)
        .collect()
}

/// The caller's dimensions and shapes, evaluated.
pub(crate) struct Bindings {
    pub(crate) dims: BTreeMap<String, i64>,
    pub(crate) shapes: HashMap<ValueId, Fact>,
    pub(crate) values: HashMap<ValueId, Vec<Number>>,
    /// The inputs with a given value, and all that is computed from them.
    pub(crate) from_values: HashSet<ValueId>,
    /// Whether the caller has given a 0 of the file a length, which shows that its zeros stand for open lengths.
    zeros_are_open: bool,
    /// The initializers that a run may replace, and all that is computed from them.
    pub(crate) replaceable: HashSet<ValueId>,
    pub(crate) worst_case: bool,
}

impl Bindings {
    pub(crate) fn new(
        program: &Program,
        free: &[String],
        options: &Options,
    ) -> Result<Self, Error> {
        let shape_exprs = options.shapes.values().flat_map(|(_, dims)| dims);
        let used: Vec<&str> = options
            .dims
            .values()
            .chain(shape_exprs)
            .flat_map(Expr::names)
            .collect();
        check_known(program, free, &used, options)?;

        let dims = evaluate_dims(options)?;
        let zeros_are_open = zero_dims(program).any(|(input, name)| {
            dims.get(name).is_some_and(|&value| value > 0)
                || options.shapes.contains_key(&*program[input].name)
        });
        let mut bindings = Bindings {
            dims,
            shapes: HashMap::new(),
            values: given_values(program, options)?,
            from_values: HashSet::new(),
            zeros_are_open,
            replaceable: HashSet::new(),
            worst_case: options.worst_case,
        };
        bindings.check_bound(program, free, &used, options)?;
        if let Some((name, _)) = options
            .dims
            .iter()
            .find(|(name, _)| !bindings.dims.contains_key(*name))
        {
            return Err(Error::BadDim {
                binding: name.clone(),
                problem: "it depends on itself".to_owned(),
            });
        }
        for (tensor, (dtype, dims)) in &options.shapes {
            let bad = |problem: &str| Error::BadShape {
                tensor: tensor.clone(),
                problem: problem.to_owned(),
            };
            let dims: Option<Vec<Int>> = dims.iter().map(|dim| bindings.evaluate(dim)).collect();
            let fact = Fact::new(
                *dtype,
                dims.ok_or_else(|| bad("a dimension overflows or divides by zero"))?,
            );
            fact.check().map_err(|problem| bad(&problem))?;
            let before = bindings.shapes.len();
            let named = program.ids().filter(|&id| *program[id].name == **tensor);
            bindings.shapes.extend(named.map(|id| (id, fact.clone())));
            if bindings.shapes.len() == before {
                return Err(bad("the model has no tensor of that name"));
            }
        }
        if !bindings.shapes.is_empty() {
            bindings
                .replaceable
                .extend(program.ids().filter(|&id| program[id].is_default));
            spread(&program.main, &mut bindings.replaceable);
        }
        if !bindings.values.is_empty() {
            bindings.from_values.extend(bindings.values.keys());
            spread(&program.main, &mut bindings.from_values);
        }
        Ok(bindings)
    }

    fn check_bound(
        &self,
        program: &Program,
        free: &[String],
        used: &[&str],
        options: &Options,
    ) -> Result<(), Error> {
        let open_inputs = program.main.inputs.iter().map(|&input| &program[input]);
        let open_inputs = open_inputs.filter(|input| !options.shapes.contains_key(&*input.name));
        let mut needed: HashSet<String> = HashSet::new();
        for symbol in open_inputs.flat_map(|input| symbols(&input.declared)) {
            if self.symbol(symbol).is_some() || options.dims.contains_key(symbol) {
                continue;
            }
            needed.insert(symbol.to_owned());
            if let Ok(formula) = Expr::parse(symbol) {
                needed.extend(formula.names().into_iter().map(str::to_owned));
            }
        }
        let of_inputs = free
            .iter()
            .map(String::as_str)
            .filter(|name| needed.contains(*name));
        let mut seen = HashSet::new();
        let unbound = of_inputs.chain(used.iter().copied());
        let unbound =
            unbound.filter(|name| !options.dims.contains_key(*name) && seen.insert(*name));
        let dims: Vec<String> = unbound.map(str::to_owned).collect();
        if dims.is_empty() {
            Ok(())
        } else {
            Err(Error::UnboundDims { dims })
        }
    }

    fn evaluate(&self, expr: &Expr) -> Option<Int> {
        expr.evaluate(&|name| self.dims.get(name).copied())
            .map(Int::from)
    }

    fn symbol(&self, symbol: &str) -> Option<Int> {
        match self.dims.get(symbol) {
            Some(&value) => Some(value.into()),
            None => self.evaluate(&Expr::parse(symbol).ok()?),
        }
    }

    pub(crate) fn dim(&self, dim: &Dim) -> Option<Int> {
        match dim {
            Dim::Fixed(value) => Some(Int::from(*value)),
            Dim::Symbol(symbol) => self.symbol(symbol),
            Dim::Zero(name) => self.dims.get(&**name).map(|&value| value.into()),
        }
    }

    /// What the file declares for an input, if that is complete under these bindings.
    pub(crate) fn resolve_input(&self, id: ValueId, declared: &Declared) -> Option<Fact> {
        self.resolve(declared, self.shapes.contains_key(&id))
    }

    /// The same for the result of a node.
    pub(crate) fn resolve_result(&self, declared: &Declared) -> Option<Fact> {
        self.resolve(declared, self.zeros_are_open)
    }

    fn resolve(&self, declared: &Declared, zeros_are_open: bool) -> Option<Fact> {
        let length = |dim: &Dim| {
            let is_zero = matches!(dim, Dim::Zero(_)) && !zeros_are_open;
            self.dim(dim).or(is_zero.then_some(0))
        };
        let dims: Option<Vec<Int>> = declared.dims.as_ref()?.iter().map(length).collect();
        Some(Fact::new(declared.dtype.ok()?, dims?))
    }
}

fn given_values(
    program: &Program,
    options: &Options,
) -> Result<HashMap<ValueId, Vec<Number>>, Error> {
    const SHOWN: usize = 8;
    let inputs = || program.main.inputs.iter().copied();
    let mut given = HashMap::new();
    for (name, text) in &options.values {
        let bad = |problem| Error::BadValue {
            input: name.clone(),
            problem,
        };
        let mut candidates = inputs().chain(program.ids().filter(|&id| program[id].is_default));
        let Some(id) = candidates.find(|&id| *program[id].name == **name) else {
            let mut names: Vec<&str> = inputs().map(|id| &*program[id].name).collect();
            if names.len() > SHOWN {
                names.splice(SHOWN / 2..names.len() - SHOWN / 2, [".."]);
            }
            return Err(bad(format!(
                "the model has no such input (it has {})",
                names.join(", ")
            )));
        };
        given.insert(id, values::parse(text).map_err(bad)?);
    }
    Ok(given)
}

/// Adds what the block computes from these values.
fn spread(block: &Block, values: &mut HashSet<ValueId>) {
    for node in &block.nodes {
        if node.reads().any(|read| values.contains(&read)) {
            values.extend(node.results());
            for body in &node.bodies {
                values.extend(&body.inputs);
                spread(body, values);
            }
        }
    }
}

/// A misspelt name would otherwise be ignored in silence.
fn check_known(
    program: &Program,
    free: &[String],
    used: &[&str],
    options: &Options,
) -> Result<(), Error> {
    let mentions = |symbol: &str, name: &str| {
        symbol == name
            || symbol.contains(name)
                && Expr::parse(symbol).is_ok_and(|expr| expr.names().contains(&name))
    };
    for name in options
        .dims
        .keys()
        .filter(|name| !free.contains(name) && !used.contains(&name.as_str()))
    {
        if !program
            .values
            .iter()
            .flat_map(|value| symbols(&value.declared))
            .any(|symbol| mentions(symbol, name))
        {
            return Err(Error::UnknownDim {
                name: name.clone(),
                known: free.to_vec(),
            });
        }
    }
    Ok(())
}

/// Evaluates the bindings whose names all have values, until none is left that does.
fn evaluate_dims(options: &Options) -> Result<BTreeMap<String, i64>, Error> {
    let mut values = BTreeMap::new();
    loop {
        let is_ready = |(name, expr): &(&String, &Expr)| {
            !values.contains_key(*name)
                && expr.names().iter().all(|name| values.contains_key(*name))
        };
        let Some((name, expr)) = options.dims.iter().find(is_ready) else {
            return Ok(values);
        };
        let problem = match expr.evaluate(&|name| values.get(name).copied()) {
            Some(value @ 0..) => {
                values.insert(name.clone(), value);
                continue;
            }
            Some(value) => format!("it comes to {value}, and a dimension cannot be negative"),
            None => "it overflows or divides by zero".to_owned(),
        };
        return Err(Error::BadDim {
            binding: name.clone(),
            problem,
        });
    }
}
