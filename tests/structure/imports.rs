//! Works out which file imports which, by following each path to its definition.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::modules::{Module, ModuleId, ROOT};

/// For each file, the other files that it imports, each with one path that shows it.
pub(crate) type Imports = BTreeMap<PathBuf, BTreeMap<PathBuf, String>>;

pub(crate) fn between_files(modules: &[Module]) -> Imports {
    let mut resolver = Resolver { modules, in_progress: Vec::new() };
    let mut imports = Imports::new();
    for (id, module) in modules.iter().enumerate() {
        // A module that only declares and re-exports is a way through, and imports nothing itself.
        if !module.has_code {
            continue;
        }
        let imported = imports.entry(module.file.clone()).or_default();
        for path in &module.paths {
            for target in resolver.resolve(id, path) {
                if let Target::ItemOf(owner) = target {
                    imported.insert(modules[owner].file.clone(), path.join("::"));
                }
            }
        }
        for path in &module.globs {
            for Target::Module(owner) | Target::ItemOf(owner) in resolver.resolve(id, path) {
                imported.insert(modules[owner].file.clone(), path.join("::") + "::*");
            }
        }
        imported.remove(&module.file);
    }
    imports
}

/// What a path names. It may name several things, such as a module and a function.
#[derive(Clone, Copy)]
enum Target {
    Module(ModuleId),
    /// An item that this module defines, or something within such an item.
    ItemOf(ModuleId),
}

struct Resolver<'a> {
    modules: &'a [Module],
    /// The lookups under way, so that `use` items which lead back to themselves come to an end.
    in_progress: Vec<(ModuleId, &'a str)>,
}

impl<'a> Resolver<'a> {
    /// What `path` means in the module `scope`: nothing, if it leads out of the crate.
    fn resolve(&mut self, scope: ModuleId, path: &'a [String]) -> Vec<Target> {
        let Some((first, rest)) = path.split_first() else { return Vec::new() };
        let mut targets = self.look_up(scope, first);
        for name in rest {
            // Of a module and a function with one name, only the module can have more after it.
            let module = targets.iter().find_map(|target| match *target {
                Target::Module(module) => Some(module),
                Target::ItemOf(_) => None,
            });
            let Some(module) = module else { break };
            targets = self.look_up(module, name);
            let is_used_there = self.modules[module].uses.iter().any(|(used, _)| used == name);
            if targets.is_empty() && !is_used_there {
                // The crate compiles, so one of that module's macros wrote the item.
                targets.push(Target::ItemOf(module));
            }
        }
        targets
    }

    fn look_up(&mut self, scope: ModuleId, name: &'a str) -> Vec<Target> {
        match name {
            "crate" => vec![Target::Module(ROOT)],
            "self" => vec![Target::Module(scope)],
            "super" => self.modules[scope].parent.map(Target::Module).into_iter().collect(),
            _ => {
                let mut targets = self.declared(scope, name);
                if !self.in_progress.contains(&(scope, name)) {
                    self.in_progress.push((scope, name));
                    targets.extend(self.used(scope, name));
                    if targets.is_empty() {
                        targets = self.globbed(scope, name);
                    }
                    self.in_progress.pop();
                }
                targets
            }
        }
    }

    fn declared(&self, scope: ModuleId, name: &str) -> Vec<Target> {
        let module = &self.modules[scope];
        let mut targets = Vec::from_iter(module.children.get(name).copied().map(Target::Module));
        if module.defined.contains(name) {
            targets.push(Target::ItemOf(scope));
        }
        if scope == ROOT {
            let exports_it = |module: &Module| module.exported_macros.contains(name);
            targets.extend(self.modules.iter().position(exports_it).map(Target::ItemOf));
        }
        targets
    }

    fn used(&mut self, scope: ModuleId, name: &str) -> Vec<Target> {
        let mut targets = Vec::new();
        for (used, path) in &self.modules[scope].uses {
            if used == name {
                targets.extend(self.resolve(scope, path));
            }
        }
        targets
    }

    fn globbed(&mut self, scope: ModuleId, name: &'a str) -> Vec<Target> {
        let mut targets = Vec::new();
        for glob in &self.modules[scope].globs {
            for source in self.resolve(scope, glob) {
                if let Target::Module(source) = source {
                    targets.extend(self.look_up(source, name));
                }
            }
        }
        targets
    }
}
