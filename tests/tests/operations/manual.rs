//! The help, the man page, the completions and the manual agree.

use std::fs;
use std::process::Command;

use binspool_tests::binspool;

use crate::support::repository;

fn commands() -> Vec<String> {
    let help = binspool(&["--help"]).success().stdout;
    let list = help.split_once("Commands:\n").unwrap().1.lines();
    let names = list.map_while(|line| line.split_whitespace().next());
    let names: Vec<_> = names
        .filter(|&name| name != "help")
        .map(str::to_owned)
        .collect();
    assert!(names.contains(&"status".to_owned()), "{help}");
    names
}

/// A longer option that starts the same does not count.
fn has_option(text: &str, option: &str) -> bool {
    let mut rests = text.split(option).skip(1);
    rests.any(|rest| !rest.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '-'))
}

#[test]
fn every_command_has_examples_and_every_option_is_documented() {
    let man = binspool(&["man"]).success().stdout.replace(r"\-", "-");
    let manual = fs::read_to_string(repository("docs/commands.md")).unwrap();
    for command in commands() {
        let help = binspool(&[&command, "--help"]).success().stdout;
        let (options, examples) = help.split_once("Examples:").expect(&command);
        assert!(examples.contains(&format!("binspool {command}")), "{help}");
        assert!(
            manual.contains(&format!("`{command}")),
            "docs/commands.md lacks {command}"
        );
        let first_words = options
            .lines()
            .filter_map(|line| line.split_whitespace().next());
        for option in first_words.filter(|word| word.starts_with("--")) {
            assert!(has_option(&man, option), "the man page lacks {option}");
            assert!(
                has_option(&manual, &format!("`{option}")),
                "docs/commands.md lacks {option}"
            );
        }
    }
}

#[test]
fn bash_completes_an_option() {
    let script = binspool(&["completions", "Bash"]).success().stdout
        + "\nCOMP_WORDS=(binspool run --retain); COMP_CWORD=2; _binspool binspool --retain run; echo \"${COMPREPLY[@]}\"";
    let output = Command::new("bash").args(["-c", &script]).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "--retain-time --retain-bytes\n"
    );
}

/// Scripts rely on every command and option here. Add to the file; never take from it.
#[test]
fn the_help_is_as_pinned() {
    let help = |command: &String| binspool(&[command, "--help"]).success().stdout;
    let pages: Vec<_> = commands().iter().map(help).collect();
    let help = binspool(&["--help"]).success().stdout + "\n" + &pages.join("\n");
    let path = repository("tests/cases/pinned.help.txt");
    if std::env::var_os("UPDATE_PINNED").is_some() {
        fs::write(&path, &help).unwrap();
    }
    assert_eq!(help, fs::read_to_string(path).unwrap());
}
