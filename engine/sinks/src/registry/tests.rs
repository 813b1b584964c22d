use binspool_formats::Format;
use binspool_log::storage::CursorOwner;
use binspool_types::change::StatementKind;

use super::*;

fn parse(urls: &[&str]) -> Result<Sinks, Error> {
    Sinks::parse(
        &Vec::from_iter(urls.iter().copied().map(SinkSection::of_url)),
        None,
        &RunOptions::default(),
    )
}

fn name(url: &str) -> String {
    parse(&[url]).unwrap().others[0].name.clone()
}

#[test]
fn a_name_is_the_same_in_any_spelling_and_fits_a_file() {
    for url in ["file:/a b", "FILE:///a%20b/", "file:/a b/.?rotate_time=5m"] {
        assert_eq!(name(url), "file:/a b");
    }
    let [one, other] = ["1", "2"].map(|end| name(&format!("file:/{}{end}", "é/".repeat(200))));
    assert_ne!(one, other);
    assert!(CursorOwner::Sink(one).file_stem().len() + ".cursor.new".len() <= 255);
}

#[test]
fn each_sink_has_its_own_format() {
    let sinks = parse(&["stdout?format=canal", "file:a", "file:b?format=NiFi"]).unwrap();
    assert_eq!(sinks.stdout.unwrap().format.format, Format::Canal);
    // Only the `json` format has the markers of a snapshot.
    let has_markers =
        |sink: &Arc<SinkSpec>| sink.read.statements.contains(StatementKind::CopyBegin);
    assert_eq!(
        sinks.others.iter().map(has_markers).collect::<Vec<_>>(),
        [true, false]
    );
}

#[test]
fn mistakes_are_named_without_repeating_the_url() {
    for (urls, word) in [
        (&["stdout", "STDOUT?format=json"][..], "twice"),
        (&["file:a", "file:./a"], "twice"),
        (&["file:"], "no directory"),
        (
            &["file:a?secret"],
            "rotate-bytes, rotate-time, mode, format",
        ),
        (&["file:a?rotate-time=secret"], "invalid rotate-time"),
        (&["file:a?format=json&format=json"], "twice"),
        (&["mysql://h"], "needs a user"),
        (&["mysql://u:secret@h/db"], "a path"),
        (&["mysql://u:secret@h?ssl-ca=/a@b"], "%40"),
        (&["mysql://u:secret@h?ssl-mode=secret"], "the --sink URL"),
        (&["mysql://u@h?rename=a:b&rename=c:b"], "twice"),
        (
            &["mysql://u@h", "mysql://v:secret@h:3306?rename=a:b"],
            "twice",
        ),
        (&["postgres://u:secret@h"], "needs a user"),
        (&["oracle://u:secret@h"], "supported"),
    ] {
        let error = parse(urls).err().unwrap().to_string();
        assert!(error.contains(word) && !error.contains("secret"), "{error}");
    }
}
