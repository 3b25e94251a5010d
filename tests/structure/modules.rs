//! Reads a crate's source into a tree of modules, each with the names that it defines and uses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, ItemMod, UseTree};

/// An index into the list of a crate's modules.
pub(crate) type ModuleId = usize;

/// The module of `lib.rs` or `main.rs`.
pub(crate) const ROOT: ModuleId = 0;

/// A path such as `crate::node::Node`, as its segments.
pub(crate) type ItemPath = Vec<String>;

/// Gives a file's text, or `None` if there is no such file.
pub(crate) type ReadFile<'a> = &'a dyn Fn(&Path) -> Option<String>;

/// One module, without its tests. An inline module has the file of its parent.
#[derive(Default)]
pub(crate) struct Module {
    pub(crate) file: PathBuf,
    pub(crate) parent: Option<ModuleId>,
    pub(crate) children: BTreeMap<String, ModuleId>,
    /// Whether it has any item but `mod` and `use`.
    pub(crate) has_code: bool,
    /// The names of its own items, except those that a macro writes.
    pub(crate) defined: BTreeSet<String>,
    /// Its macros that `#[macro_export]` puts in the crate's root.
    pub(crate) exported_macros: BTreeSet<String>,
    /// Each name that a `use` brings in, and what it stands for.
    pub(crate) uses: Vec<(String, ItemPath)>,
    /// The `path` of each `use path::*`.
    pub(crate) globs: Vec<ItemPath>,
    /// Every path in its code and in its `use` items.
    pub(crate) paths: BTreeSet<ItemPath>,
}

/// Reads the crate whose root is the file `root`.
pub(crate) fn read_crate(root: &Path, read: ReadFile) -> Vec<Module> {
    let mut reader = CrateReader { read, modules: Vec::new() };
    let items = reader.parse(root).expect("the crate's root exists");
    reader.add_module(None, root, Path::new(""), &items);
    reader.modules
}

struct CrateReader<'a> {
    read: ReadFile<'a>,
    modules: Vec<Module>,
}

impl CrateReader<'_> {
    fn parse(&self, file: &Path) -> Option<Vec<Item>> {
        match syn::parse_file(&(self.read)(file)?) {
            Ok(parsed) => Some(parsed.items),
            Err(error) => panic!("{} does not parse: {error}", file.display()),
        }
    }

    /// Adds a module and all below it. The files of its children are in `folder`.
    fn add_module(
        &mut self,
        parent: Option<ModuleId>,
        file: &Path,
        folder: &Path,
        items: &[Item],
    ) -> ModuleId {
        let id = self.modules.len();
        self.modules.push(Module { file: file.to_owned(), parent, ..Module::default() });
        for item in items {
            match item {
                _ if is_for_tests(attributes(item)) => {}
                Item::Mod(child) => self.add_child(id, folder, child),
                _ => self.modules[id].add_item(item),
            }
        }
        id
    }

    fn add_child(&mut self, parent: ModuleId, parent_folder: &Path, child: &ItemMod) {
        let name = child.ident.to_string();
        let folder = parent_folder.join(&name);
        let (file, items) = match &child.content {
            Some((_, items)) => (self.modules[parent].file.clone(), items.clone()),
            None => [folder.with_extension("rs"), folder.join("mod.rs")]
                .into_iter()
                .find_map(|file| self.parse(&file).map(|items| (file, items)))
                .unwrap_or_else(|| panic!("the module {} has no file", folder.display())),
        };
        let id = self.add_module(Some(parent), &file, &folder, &items);
        self.modules[parent].children.insert(name, id);
    }
}

impl Module {
    fn add_item(&mut self, item: &Item) {
        self.has_code |= !matches!(item, Item::Use(_));
        if let Some(name) = defined_name(item) {
            if attributes(item).iter().any(|attribute| attribute.path().is_ident("macro_export")) {
                self.exported_macros.insert(name.clone());
            }
            self.defined.insert(name);
        }
        self.visit_item(item);
    }

    fn add_use_tree(&mut self, mut prefix: ItemPath, tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                prefix.push(step.ident.to_string());
                self.add_use_tree(prefix, &step.tree);
            }
            UseTree::Group(group) => {
                for branch in &group.items {
                    self.add_use_tree(prefix.clone(), branch);
                }
            }
            UseTree::Glob(_) => self.globs.push(prefix),
            UseTree::Name(leaf) => self.add_use(prefix, &leaf.ident, None),
            UseTree::Rename(leaf) => self.add_use(prefix, &leaf.ident, Some(&leaf.rename)),
        }
    }

    fn add_use(&mut self, mut path: ItemPath, leaf: &syn::Ident, rename: Option<&syn::Ident>) {
        if leaf != "self" {
            path.push(leaf.to_string());
        }
        let name = rename.map(ToString::to_string).or_else(|| path.last().cloned());
        self.uses.push((name.unwrap_or_default(), path.clone()));
        self.paths.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use_tree(Vec::new(), &item.tree);
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        match item {
            ImplItem::Fn(method) if is_for_tests(&method.attrs) => {}
            _ => visit::visit_impl_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// A macro's arguments have no syntax, so any names that `::` joins are taken for a path.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let mut path = ItemPath::new();
        let mut colons = 0;
        for token in tokens.clone() {
            match &token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) if colons == 2 => path.push(name.to_string()),
                TokenTree::Ident(name) => {
                    self.paths.insert(path);
                    path = vec![name.to_string()];
                }
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
            colons = 0;
        }
        self.paths.insert(path);
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|condition| condition == "test")
    })
}

fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}

fn defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}
