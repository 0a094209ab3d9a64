//! Which part of a training step made a block, by its stack.

use mem_trace::Origin;

/// Functions that make, load, move or gather weights.
const OF_WEIGHTS: [&str; 18] = [
    "_apply",
    "from_pretrained",
    "from_config",
    "load_state_dict",
    "_load_from_state_dict",
    "reset_parameters",
    "set_module_tensor_to_device",
    "_load_state_dict_into_meta_model",
    "caching_allocator_warmup",
    "_materialize_copy",
    "load_model",
    "create_weights",
    "replicate",
    "_init_sharded_param",
    "init_flat_param_attributes",
    "_alloc_padded_unsharded_flat_param",
    "alloc_all_gather_outputs",
    "foreach_all_gather",
];
/// DDP's buckets, which hold a copy of each gradient.
const OF_BUCKETS: [&str; 2] = ["_ddp_init_helper", "_rebuild_buckets"];
const OF_OPTIMIZER: [&str; 6] = [
    "step",
    "wrapper",
    "_init_group",
    "init_state",
    "initialize_optimizer_states",
    "load_state_dict",
];
const OF_BACKWARD: [&str; 3] = ["backward", "_engine_run_backward", "post_backward"];

/// A part of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Weights,
    Buckets,
    Forward,
    /// A forward pass that checkpointing runs again, within the backward pass.
    Recompute,
    Backward,
    Optimizer,
}

impl Phase {
    /// The innermost frame that tells decides, as an optimiser's closure runs both passes.
    pub(crate) fn of(origin: &Origin) -> Option<Self> {
        let mut told = origin
            .frames()
            .filter_map(|(file, _, function)| Self::of_frame(file, function));
        match told.next()? {
            Self::Forward
                if told.any(|outer| matches!(outer, Self::Backward | Self::Recompute)) =>
            {
                Some(Self::Recompute)
            }
            innermost => Some(innermost),
        }
    }

    fn of_frame(file: &str, function: &str) -> Option<Self> {
        // A folder above the package may have any name.
        let is_in = |word: &str| {
            file.rsplit(['/', '\\'])
                .take(2)
                .any(|part| part.contains(word))
        };
        let is_layer = function == "__init__" && (is_in("modules") || is_in("modeling"));
        Some(match function {
            "forward" | "construct" | "_call_impl" | "closure" | "training_step" => Self::Forward,
            "recompute_fn" | "unpack_hook" => Self::Recompute,
            _ if OF_OPTIMIZER.contains(&function)
                && ["optim", "adam", "zero"].into_iter().any(is_in) =>
            {
                Self::Optimizer
            }
            _ if OF_BACKWARD.contains(&function) => Self::Backward,
            _ if OF_BUCKETS.contains(&function) => Self::Buckets,
            _ if OF_WEIGHTS.contains(&function) || is_layer => Self::Weights,
            _ => return None,
        })
    }
}

pub(super) fn is_checkpointed(origin: &Origin) -> bool {
    origin
        .frames()
        .any(|(file, _, _)| file.ends_with("checkpoint.py") && file.contains("utils"))
}
