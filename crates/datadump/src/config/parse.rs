//! From JSON to a [`DumpConfig`]. Errors name the key and say what it may be.

use std::path::{Path, PathBuf};

use device_abstraction::OverflowMode;
use serde_json::{Map, Value};
use user_files::{ConfigError, Encoding, read_config};

use super::{DumpConfig, Note, Route, Selector, Steps};
use crate::names::file_safe;
use crate::table::{CATEGORIES, Category};
use crate::{DumpError, Io};

type Result<T> = std::result::Result<T, String>;

/// A JSON object whose keys are removed as they are read, so that what is left is unknown.
struct Section {
    prefix: String,
    keys: Map<String, Value>,
}

impl Section {
    fn take<T>(
        &mut self,
        key: &str,
        wanted: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.keys.remove(key) else {
            return Ok(None);
        };
        read(&value)
            .map(Some)
            .ok_or_else(|| format!("{}{key} must be {wanted}, not {value}", self.prefix))
    }

    fn require<T>(
        &mut self,
        key: &str,
        wanted: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T> {
        self.take(key, wanted, read)?
            .ok_or_else(|| format!("{}{key} is missing; set it to {wanted}", self.prefix))
    }

    fn section(&mut self, key: &str) -> Result<Option<Self>> {
        let keys = self.take(key, "an object", |value| value.as_object().cloned())?;
        Ok(keys.map(|keys| Self {
            prefix: format!("{key}."),
            keys,
        }))
    }

    fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.take(key, "true or false", Value::as_bool)
    }

    fn number(&mut self, key: &str) -> Result<Option<u64>> {
        self.take(key, "a whole number, 0 or more", Value::as_u64)
    }

    fn choice(&mut self, key: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        self.take(key, &format!("one of {choices:?}"), |value| {
            choices.iter().copied().find(|choice| value == choice)
        })
    }

    fn debug_mode(&mut self) -> Result<Option<u64>> {
        self.take(
            "op_debug_mode",
            "0 (normal), 1 to 3 (overflow) or 4 (faults)",
            up_to(4),
        )
    }

    fn note_unknown(self, config: &mut DumpConfig) {
        for key in self.keys.keys() {
            config.note(
                &format!("{}{key}", self.prefix),
                "this key is not known, and is ignored",
            );
        }
    }
}

fn up_to(most: u64) -> impl Fn(&Value) -> Option<u64> {
    move |value| value.as_u64().filter(|&number| number <= most)
}

fn list<T>(read: impl Fn(&Value) -> Option<T>) -> impl Fn(&Value) -> Option<Vec<T>> {
    move |value| value.as_array()?.iter().map(&read).collect()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn parse(json: &str) -> Result<DumpConfig> {
    let keys = serde_json::from_str(json.trim_start_matches('\u{FEFF}')).map_err(|error| {
        format!("it is not a JSON object: {error}; write plain JSON, without comments")
    })?;
    let mut root = Section {
        prefix: String::new(),
        keys,
    };
    let Some(mut common) = root.section("common_dump_settings")? else {
        return Err(match root.keys.contains_key("dump") {
            true => {
                "this is CANN's dump configuration; give MindSpore's, which has common_dump_settings".into()
            }
            false => "common_dump_settings is missing; give a MindSpore dump configuration".into(),
        });
    };
    let mut host = root.section("e2e_dump_settings")?;
    let mut legacy = root.section("async_dump_settings")?;

    let mut config = read_common(&mut common)?;
    let mut debug_mode = common.debug_mode()?;
    if let Some(host) = &mut host {
        // `enable` now only picks synchronous copying. Beside the old third section it was the switch.
        if host.flag("enable")? == Some(true) || legacy.is_none() {
            config.route = Some(Route::Host);
        }
        read_host(host, &mut config)?;
    }
    if let Some(legacy) = &mut legacy {
        debug_mode = legacy.debug_mode()?.or(debug_mode);
        if legacy.flag("enable")? != Some(true) && config.route == Some(Route::Device) {
            config.route = None;
            config.note(
                "enable",
                "no section has it set to true, so nothing is dumped",
            );
        }
    }
    read_content(&mut common, &mut config)?;
    apply_debug_mode(debug_mode.unwrap_or(0), &mut config);

    for section in [Some(root), Some(common), host, legacy]
        .into_iter()
        .flatten()
    {
        section.note_unknown(&mut config);
    }
    Ok(config)
}

impl DumpConfig {
    /// Reads a configuration of any MindSpore release from 1.1 on.
    ///
    /// # Errors
    /// [`DumpError::Config`] names a key that is missing or wrong. One that has no effect is a [note](Self::notes).
    pub fn from_json(json: &str) -> crate::Result<Self> {
        parse(json).map_err(|problem| DumpError::Config {
            path: None,
            problem,
        })
    }

    /// Reads a configuration from a file of at most 16 MiB.
    pub fn from_file(path: impl AsRef<Path>) -> crate::Result<Self> {
        Self::from_file_with_encoding(path, Encoding::default())
    }

    /// [`from_file`](Self::from_file), for a file that is neither UTF-8 nor marked by a byte order mark.
    pub fn from_file_with_encoding(
        path: impl AsRef<Path>,
        encoding: Encoding,
    ) -> crate::Result<Self> {
        let path = path.as_ref();
        match read_config(path, encoding) {
            Ok(json) => parse(&json),
            Err(ConfigError::Io(error)) => return Err(DumpError::reading(path)(error)),
            Err(source @ ConfigError::Undecodable(_)) => {
                let path = path.into();
                return Err(DumpError::ConfigEncoding { path, source });
            }
            Err(error) => Err(error.to_string()),
        }
        .map_err(|problem| DumpError::Config {
            path: Some(path.into()),
            problem,
        })
    }

    fn note(&mut self, key: &str, effect: &str) {
        self.notes.push((None, Note::setting(key, effect)));
    }

    fn note_on(&mut self, route: Route, key: &str, effect: &str) {
        self.notes.push((Some(route), Note::setting(key, effect)));
    }
}

fn read_common(common: &mut Section) -> Result<DumpConfig> {
    let mode = common.require(
        "dump_mode",
        "0 (all kernels) or 1 (those in kernels)",
        up_to(2),
    )?;
    let net_name = common.require("net_name", "a name", |value| {
        text(value).filter(|name| !name.is_empty())
    })?;
    let iteration = common.require("iteration", "\"all\", or steps like \"0|5-8\"", |value| {
        text(value).or_else(|| value.as_u64().map(|step| step.to_string()))
    })?;
    let sides = common.require(
        "input_output",
        "0 (both), 1 (inputs) or 2 (outputs)",
        up_to(2),
    )?;
    let entries = common
        .take("kernels", "an array of names", list(text))?
        .unwrap_or_default();
    let selectors = entries
        .iter()
        .filter_map(|entry| Selector::parse(entry).transpose());
    let device = |value: &Value| value.as_u64()?.try_into().ok();

    let mut config = DumpConfig {
        route: Some(Route::Device),
        path: read_path(common)?,
        net_name: file_safe(&net_name),
        steps: Steps::parse(&iteration)
            .map_err(|why| format!("{}iteration: {why}", common.prefix))?,
        first_step: common.number("initial_iteration")?.unwrap_or(0),
        selectors: None,
        only: [None, Some(Io::Input), Some(Io::Output)][sides as usize],
        devices: common.require("support_device", "an array of device ids", list(device))?,
        overflow: None,
        overflow_limit: common.number("overflow_number")?.filter(|&limit| limit > 0),
        tensors: true,
        statistics: None,
        to_host_layout: true,
        rank: 0,
        graph_id: 0,
        byte_budget: None,
        notes: Vec::new(),
    };
    if mode > 0 {
        let selectors: Vec<_> = selectors
            .collect::<Result<_>>()
            .map_err(|why| format!("{}kernels: {why}", common.prefix))?;
        if mode == 2 {
            config.note(
                "dump_mode",
                "2 (set_dump marks) is not supported; only those in kernels are dumped",
            );
        } else if selectors.is_empty() {
            config.note("kernels", "it names no kernel, so every kernel is dumped");
        }
        config.selectors = (mode == 2 || !selectors.is_empty()).then_some(selectors);
    }
    Ok(config)
}

fn read_path(common: &mut Section) -> Result<PathBuf> {
    let given = common
        .take("path", "a folder", text)?
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    let fallback = || {
        let folder =
            std::env::var_os("MS_DIAGNOSTIC_DATA_PATH").filter(|folder| !folder.is_empty())?;
        Some(PathBuf::from(folder).join("debug_dump"))
    };
    let prefix = &common.prefix;
    given
        .or_else(fallback)
        .ok_or_else(|| format!("{prefix}path is missing; set it, or MS_DIAGNOSTIC_DATA_PATH"))
}

fn read_host(host: &mut Section, config: &mut DumpConfig) -> Result<()> {
    config.to_host_layout = host.flag("trans_flag")?.unwrap_or(true);
    if host.choice("stat_calc_mode", &["host", "device"])? == Some("device") {
        config.note(
            "stat_calc_mode",
            "\"device\" is not supported; statistics are computed on the host",
        );
    }
    if host.choice("device_stat_precision_mode", &["high", "low"])? == Some("low") {
        config.note(
            "device_stat_precision_mode",
            "\"low\" is not supported; sums are in double precision",
        );
    }
    host.number("sample_num")?;
    if host.take("sample_mode", "0 or 1", up_to(1))? == Some(1) {
        config.note(
            "sample_mode",
            "sampling is not supported; whole tensors are dumped",
        );
    }
    if host.flag("save_kernel_args")? == Some(true) {
        config.note(
            "save_kernel_args",
            "it is not supported; no attributes are written",
        );
    }
    Ok(())
}

fn read_content(common: &mut Section, config: &mut DumpConfig) -> Result<()> {
    let saved = common
        .choice("saved_data", &["tensor", "statistic", "full"])?
        .unwrap_or("tensor");
    let file_format = common.choice("file_format", &["bin", "npy"])?;
    let names: Vec<_> = CATEGORIES.iter().map(|known| known.1).collect();
    let category = |value: &Value| {
        CATEGORIES
            .iter()
            .find(|known| value == known.1)
            .map(|known| known.0)
    };
    let categories = common.take(
        "statistic_category",
        &format!("an array from {names:?}"),
        list(category),
    )?;

    config.tensors = saved != "statistic";
    if saved == "full" {
        let effect = "the device writes tensors or statistics, not both; tensors are dumped";
        config.note_on(Route::Device, "saved_data", effect);
    } else if saved == "statistic" && categories.is_some() {
        config.note_on(
            Route::Device,
            "statistic_category",
            "the device writes its own fixed columns",
        );
    }
    if config.tensors && file_format == Some("npy") {
        let effect = "the device writes its own format; `npumem dump convert` makes .npy files";
        config.note_on(Route::Device, "file_format", effect);
    } else if config.tensors && file_format == Some("bin") {
        config.note_on(
            Route::Host,
            "file_format",
            "the host route writes tensors as .npy",
        );
    }
    if saved != "tensor" {
        config.statistics =
            Some(categories.unwrap_or(vec![Category::Max, Category::Min, Category::L2Norm]));
    }
    Ok(())
}

fn apply_debug_mode(mode: u64, config: &mut DumpConfig) {
    config.overflow = match mode {
        1 => Some(OverflowMode::AiCore),
        2 => Some(OverflowMode::AtomicAdd),
        3 => Some(OverflowMode::Both),
        _ => None,
    };
    if mode == 4 {
        config.route = None;
        config.note(
            "op_debug_mode",
            "4 (the inputs of a kernel that faults) is not supported; nothing is dumped",
        );
    }
    if config.overflow.is_some() {
        if config.selectors.take().is_some() {
            config.note(
                "dump_mode",
                "overflow detection watches every kernel, so kernels is ignored",
            );
        }
        if config.only.take().is_some() {
            config.note(
                "input_output",
                "overflow detection dumps both inputs and outputs",
            );
        }
    }
    if config.overflow_limit.is_some() {
        let note = Note::setting(
            "overflow_number",
            "it needs op_debug_mode 3 and e2e_dump_settings, and is ignored",
        );
        config
            .notes
            .push((config.overflow.map(|_| Route::Device), note));
    }
}
