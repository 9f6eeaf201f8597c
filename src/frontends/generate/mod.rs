//! Text that is generated from the types: the module's Ruby files, its tasks and a function.

mod data_type;
mod puppet;
mod ruby;
mod tasks;

use std::path::Path;

use super::task::TASKS;
use crate::engine::Registry;
use crate::model::{Error, Result};

pub use data_type::data_type;

/// Writes every generated file of the Puppet module whose root is `module`. The tasks depend on which
/// executables it holds.
pub fn write(registry: &Registry, module: &Path) -> Result<()> {
    let save = |path: &str, text: String| {
        let path = module.join(path);
        let folder = std::fs::create_dir_all(path.parent().unwrap_or(module));
        folder.and_then(|()| std::fs::write(&path, text)).map_err(|error| unwritable(&path, &error))
    };
    for resource_type in registry.types() {
        let name = resource_type.name();
        save(&format!("lib/puppet/type/{name}.rb"), ruby::type_file(resource_type.as_ref()))?;
        save(&format!("lib/puppet/provider/{name}/{name}.rb"), ruby::provider_file(name))?;
    }
    let uploads = tasks::uploads(module);
    let described = TASKS.iter().map(|task| (task.name, tasks::metadata(task, &uploads)));
    for (name, metadata) in described.chain([(tasks::PROBE, tasks::probe_metadata())]) {
        save(&format!("tasks/{name}.json"), metadata)?;
        save(&format!("tasks/{name}.sh"), tasks::script(name))?;
    }
    save("functions/keep_blanks.pp", puppet::keep_blanks())?;
    save("lib/puppet_x/tautline/version.rb", ruby::version_file())
}

pub fn unwritable(path: &Path, error: &std::io::Error) -> Error {
    Error::invalid(format!("can't be written: {error}")).during(path.display())
}
