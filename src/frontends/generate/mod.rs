//! Text that is generated from the types: the module's Ruby files and tasks.

mod data_type;
mod ruby;
mod task;

use std::path::PathBuf;

use super::task::TASKS;
use crate::engine::Registry;

pub use data_type::data_type;

/// Every generated file of the Puppet module, by its path from the module's root.
pub fn module_files(registry: &Registry) -> Vec<(PathBuf, String)> {
    let files = registry.types().iter().flat_map(|resource_type| {
        let name = resource_type.name();
        [
            (format!("lib/puppet/type/{name}.rb").into(), ruby::type_file(resource_type.as_ref())),
            (format!("lib/puppet/provider/{name}/{name}.rb").into(), ruby::provider_file(name)),
        ]
    });
    let tasks = TASKS.iter().flat_map(|task| {
        [
            (format!("tasks/{}.json", task.name).into(), task::metadata(task)),
            (format!("tasks/{}.sh", task.name).into(), task::script(task)),
        ]
    });
    files
        .chain(tasks)
        .chain([("lib/puppet_x/tautline/version.rb".into(), ruby::version_file())])
        .collect()
}
