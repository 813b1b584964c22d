//! The engine's source has no import circles. Cargo sees to that between crates, and this inside each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::{Item, UseTree};

/// A module or an item, from its crate's root.
type ItemPath = Vec<String>;

/// What each file of a crate imports from that crate.
#[derive(Default)]
struct Imports {
    used: BTreeMap<ItemPath, Vec<ItemPath>>,
    /// What a module only passes on with `pub use`.
    exported: BTreeMap<ItemPath, Vec<ItemPath>>,
}

impl Imports {
    fn read(&mut self, file: &Path, module: ItemPath) {
        let items = syn::parse_file(&fs::read_to_string(file).unwrap())
            .unwrap()
            .items;
        let mut children = BTreeSet::new();
        for item in &items {
            if let Item::Mod(child) = item
                && child.content.is_none()
                && child.ident != "tests"
            {
                let name = child.ident.to_string();
                let flat = file.with_file_name(format!("{name}.rs"));
                let file = if flat.exists() {
                    flat
                } else {
                    file.with_file_name(&name).join("mod.rs")
                };
                self.read(&file, [&module[..], std::slice::from_ref(&name)].concat());
                children.insert(name);
            }
        }
        let (mut used, mut exported) = (Vec::new(), Vec::new());
        for item in &items {
            let Item::Use(import) = item else { continue };
            let is_private = matches!(import.vis, syn::Visibility::Inherited);
            for path in paths(&import.tree) {
                let ups = path.iter().take_while(|it| *it == "super").count();
                let absolute = match &*path[0] {
                    "crate" => path[1..].to_vec(),
                    "self" => [&module, &path[1..]].concat(),
                    first if ups > 0 || children.contains(first) => {
                        [&module[..module.len() - ups], &path[ups..]].concat()
                    }
                    _ => continue,
                };
                if is_private { &mut used } else { &mut exported }.push(absolute);
            }
        }
        self.used.insert(module.clone(), used);
        self.exported.insert(module, exported);
    }

    /// The module that defines an item.
    fn home(&self, item: &[String]) -> ItemPath {
        let depth = (0..=item.len())
            .rfind(|&depth| self.used.contains_key(&item[..depth]))
            .unwrap();
        let module = &item[..depth];
        let mut imports = self.used[module].iter().chain(&self.exported[module]);
        match imports.find(|it| it.last() == item.get(depth)) {
            Some(origin) => self.home(origin),
            None => module.to_vec(),
        }
    }

    /// The modules that import themselves by way of others, taking all below `depth` as one.
    fn circles(&self, depth: usize) -> Vec<String> {
        let name = |module: &[String]| module[..depth.min(module.len())].join("::");
        let mut edges = BTreeSet::new();
        for (module, items) in &self.used {
            edges.extend(
                items
                    .iter()
                    .map(|item| (name(module), name(&self.home(item)))),
            );
        }
        edges.retain(|(from, to)| from != to);
        // An edge can be on a circle only if another leads to it and another follows it.
        loop {
            let before = edges.clone();
            edges.retain(|(from, to)| {
                before.iter().any(|it| it.1 == *from) && before.iter().any(|it| it.0 == *to)
            });
            if edges == before {
                return edges
                    .iter()
                    .map(|(from, to)| format!("{from} -> {to}"))
                    .collect();
            }
        }
    }
}

fn paths(tree: &UseTree) -> Vec<ItemPath> {
    match tree {
        UseTree::Path(path) => paths(&path.tree)
            .into_iter()
            .map(|rest| [vec![path.ident.to_string()], rest].concat())
            .collect(),
        UseTree::Name(name) => vec![vec![name.ident.to_string()]],
        UseTree::Rename(name) => vec![vec![name.ident.to_string()]],
        UseTree::Glob(_) => vec![Vec::new()],
        UseTree::Group(group) => group.items.iter().flat_map(paths).collect(),
    }
}

fn circles_in(root: &Path) -> Vec<String> {
    let mut imports = Imports::default();
    imports.read(root, Vec::new());
    [1, 2, usize::MAX]
        .into_iter()
        .flat_map(|depth| imports.circles(depth))
        .collect()
}

#[test]
fn no_file_or_folder_of_the_engine_imports_in_a_circle() {
    let crates = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../engine")).unwrap();
    let roots: Vec<_> = crates
        .map(|it| it.unwrap().path().join("src/lib.rs"))
        .filter(|it| it.exists())
        .collect();
    assert!(roots.len() > 1);
    for root in roots {
        assert_eq!(circles_in(&root), [""; 0], "{}", root.display());
    }
}

#[test]
fn a_circle_through_an_export_is_found() {
    let dir = tempfile::tempdir().unwrap();
    for (name, source) in [
        ("lib.rs", "mod a; mod b; pub use a::A;"),
        ("a.rs", "use super::b::B; pub struct A;"),
        ("b.rs", "use crate::A; pub struct B;"),
    ] {
        fs::write(dir.path().join(name), source).unwrap();
    }
    assert_eq!(
        circles_in(&dir.path().join("lib.rs"))[..2],
        ["a -> b", "b -> a"]
    );
}
