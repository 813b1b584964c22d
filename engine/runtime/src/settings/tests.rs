use std::fs;

use super::*;
use crate::cli;

/// The flags that `line` ends up with, sorted, or the error.
fn gather(
    line: &str,
    variables: &[(&str, &str)],
    file: impl AsRef<[u8]>,
) -> Result<String, String> {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("c.toml");
    fs::write(&path, file).unwrap();
    let path = path.to_str().unwrap();
    let mut arguments = format!("binspool {line}")
        .split(' ')
        .map(Into::into)
        .collect();
    let variables = variables.iter().copied().chain([("BINSPOOL_CONFIG", path)]);
    let variables = variables.map(|(name, value)| (name.into(), value.into()));
    let settings = Settings::gather(&cli::command(), &mut arguments, variables)
        .map_err(|error| error.to_string().replace(path, "FILE"))?;
    let mut flags: Vec<_> = arguments[2..]
        .iter()
        .map(|flag| flag.to_str().unwrap())
        .collect();
    flags.retain(|flag| !flag.starts_with("--config"));
    flags.sort_unstable();
    flags.extend(settings.warnings.iter().map(String::as_str));
    Ok(flags.join(" "))
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let file =
        "name = 'file'\ndir = 'file'\nformat = 'canal'\nkeyed = true\ninclude = ['f.a', 'f.b']";
    let variables = [
        ("BINSPOOL_NAME", "variable"),
        ("BINSPOOL_DIR", "variable"),
        ("BINSPOOL_FORMAT", ""),
        ("BINSPOOL_KEYED", "No"),
    ];
    assert_eq!(
        gather("run --name=flag --include=x.y", &variables, file).unwrap(),
        "--dir=variable --format=canal --include=x.y --name=flag"
    );
}

#[test]
fn other_commands_take_only_the_directory() {
    let file = "dir = 'd'\nformat = 'canal'\ninclude = 'a.b'";
    assert_eq!(
        gather("read", &[("BINSPOOL_KEYED", "1")], file).unwrap(),
        "--dir=d"
    );
    assert_eq!(gather("decode f", &[], "not toml").unwrap(), "f");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "# é\nname = \"True é\"\nkeyed = true\nexclude-column = [\n\"a.b.c\",\n]\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        let text = format!("\u{feff}{clean}");
        text.encode_utf16().flat_map(unit).collect()
    };
    for file in [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").into(),
        clean.replace("= true", "= TRUE").into(),
        clean.replace("= true", "= True # yes").into(),
        clean.replace("= true", "= \" Yes \"").into(),
        clean.replace("exclude-column", "Exclude_Column").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(
            gather("run", &[], &file).as_deref(),
            Ok("--exclude-column=a.b.c --keyed --name=True é"),
            "{}",
            file.escape_ascii()
        );
    }
}

#[test]
fn a_variable_holds_a_list() {
    let variables = [
        ("\u{feff}BINSPOOL_INCLUDE", "a.*, b.my table,\r\nc.*\r"),
        ("BINSPOOL_SINK", "kafka://a:1,b:2, STDOUT,mysql://u:p,w@h,"),
    ];
    assert_eq!(
        gather("run", &variables, "").unwrap(),
        "--include=a.* --include=b.my table --include=c.* --sink=STDOUT --sink=kafka://a:1,b:2 --sink=mysql://u:p,w@h"
    );
}

#[test]
fn a_sink_that_is_a_directory_starts_a_new_value() {
    let variables = [("BINSPOOL_SINK", "file:/a,iceberg:/b,c,file:d")];
    assert_eq!(
        gather("run", &variables, "").unwrap(),
        "--sink=file:/a --sink=file:d --sink=iceberg:/b,c"
    );
}

#[test]
fn an_unknown_variable_earns_a_warning_unless_kubernetes_set_it() {
    let variables = [
        ("BINSPOOL_EXCLUDE_COLUMNS", "a.b.c"),
        ("BINSPOOL_PASSWORD", "secret"),
        ("BINSPOOL_SERVICE_HOST", "h"),
        ("BINSPOOL_METRICS_PORT_9464_TCP", "h"),
    ];
    assert_eq!(
        gather("run", &variables, "").unwrap(),
        "the variable BINSPOOL_EXCLUDE_COLUMNS is unknown, and ignored; the nearest known one is BINSPOOL_EXCLUDE_COLUMN"
    );
}

#[test]
fn errors_name_the_line_and_never_a_password() {
    for (file, expected) in [
        (
            &b"\nsorce = 'mysql://u:secret@h'"[..],
            r#""sorce" in line 2 of FILE is unknown. The nearest known key is "source""#,
        ),
        ("keyed\u{a0}= true".as_bytes(), "with plain spaces"),
        (b"password = 'secret'", r#"key is "password-file""#),
        (b"source = mysql://u:secret@h", "line 1 of FILE is not TOML"),
        (
            b"source = \"mysql://u:secret\\q@h\"",
            "line 1 of FILE is not TOML",
        ),
        (b"'mysql://u:secret@h' = 1", "is unknown"),
        (
            b"format = 'mysql://u:secret@h'",
            r#""format" in line 1 of FILE is invalid"#,
        ),
        (b"keyed = 'secret'", "expected true or false"),
        (b"dir = ['a', 'b']", "one value, not a list"),
        (b"dir = ''", "empty"),
        (b"dir = 'a'\nDIR = 'b'", "line 2 of FILE is given twice"),
        (b"dir = 'a'\ndir = 'b'", "line 2 of FILE is not TOML"),
        (b"[source]\npassword = 'secret'", "holds a section"),
        (b"config = 'other.toml'", "names another file"),
        (b"\n\nname = 'secret\xe9'", "line 3 of FILE is not UTF-8"),
    ] {
        let error = gather("run", &[], file).unwrap_err();
        assert!(
            error.contains(expected) && !error.contains("secret"),
            "{error}"
        );
    }
    let error = gather("run", &[("BINSPOOL_FROM", "yesterday")], "").unwrap_err();
    assert!(
        error.starts_with("the variable BINSPOOL_FROM is invalid: expected now"),
        "{error}"
    );
}
