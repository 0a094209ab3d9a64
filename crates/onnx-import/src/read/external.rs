//! Finds the initializers that name the same bytes of an external file, as tied weights do.

use hashbrown::{HashMap, HashSet};

use super::proto;

/// Where a tensor's data lies, and as how many elements of which type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Location<'a> {
    file: &'a [u8],
    offset: u64,
    data_type: i32,
    count: i64,
}

impl<'a> Location<'a> {
    /// `None` for a tensor whose data is in the model.
    pub(crate) fn of(tensor: &'a proto::Tensor) -> Option<Self> {
        let entry = |key: &str| {
            let entry = tensor.external_data.iter().find(|entry| entry.key == key)?;
            Some(&entry.value[..])
        };
        let file = entry("location")?;
        Some(Self {
            file: file.strip_prefix(b"./").unwrap_or(file),
            offset: match entry("offset") {
                Some(digits) => str::from_utf8(digits).ok()?.parse().ok()?,
                None => 0,
            },
            data_type: tensor.data_type,
            count: tensor
                .dims
                .iter()
                .try_fold(1, |count: i64, &dim| count.checked_mul(dim))?,
        })
    }
}

/// The locations of more than one initializer, in this graph and its bodies.
pub(crate) fn shared(graph: &proto::Graph) -> HashSet<Location<'_>> {
    let mut users: HashMap<Location<'_>, usize> = HashMap::new();
    let mut graphs = vec![graph];
    while let Some(graph) = graphs.pop() {
        for location in graph.initializers.iter().filter_map(Location::of) {
            *users.entry(location).or_default() += 1;
        }
        let attributes = graph.nodes.iter().flat_map(|node| &node.attributes);
        graphs.extend(attributes.filter_map(|attribute| attribute.graph.as_ref()));
    }
    users.retain(|_, users| *users > 1);
    users.into_keys().collect()
}
