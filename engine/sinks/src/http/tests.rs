use binspool_io::password::mask_password;
use binspool_io::url::Parameters;

use super::answer::Outcome;
use super::secrets::Secrets;
use super::transport::Answer;
use super::*;

fn spec(rest: &str) -> Result<SinkSpec, Error> {
    parse(rest, &RunOptions::default())
}

#[test]
fn the_endpoint_gets_its_own_parameters_as_they_were_written() {
    for (rest, target) in [
        ("://h", "/"),
        ("://h?format=nifi&exclude=a.b", "/"),
        (
            "://h/a@b/%2F/?Sig=a%2B+b&FORMAT=canal&flag",
            "/a@b/%2F/?Sig=a%2B+b&flag",
        ),
        (
            "://h/?query.format=x&format=json&to=a@b",
            "/?format=x&to=a@b",
        ),
        (
            "://h/é x\r\nA:1?q=\"<>\"",
            "/%C3%A9%20x%0D%0AA:1?q=%22%3C%3E%22",
        ),
    ] {
        let parts = UrlParts::split("http", rest).unwrap();
        let query = rest.split_once('?').unwrap_or_default().1;
        let mut parameters = Parameters::of_sink("http", query);
        RunOptions::default().format_for(&mut parameters).unwrap();
        assert_eq!(parts.request_target(&mut parameters).unwrap(), target);
        assert!(spec(rest).is_ok(), "{rest}");
    }
}

#[test]
fn every_character_of_a_url_makes_a_valid_request_line() {
    for character in ('\0'..='\u{100}').filter(|it| *it != '#') {
        let rest = format!("://h/a{character}b?x=a{character}b");
        let parts = UrlParts::split("http", &rest).unwrap();
        let target = parts.request_target(&mut Parameters::of_sink("http", ""));
        assert!(
            target.unwrap().parse::<hyper::Uri>().is_ok(),
            "{character:?}"
        );
    }
}

#[test]
fn a_name_tells_paths_apart_and_holds_no_secret() {
    let name = |rest| spec(rest).unwrap().name;
    assert_eq!(name("://u:secret@h?token=secret"), "http://h:80");
    assert_eq!(name("://h/secret?token=1"), name("://h:80/secret?token=2"));
    assert_ne!(name("://h/secret"), name("://h/other"));
    assert!(!name("://h/secret").contains("secret"));
    let in_remedy = format!("{}`.", name("://h/secret"));
    assert_eq!(mask_password(&in_remedy), in_remedy);
    assert_eq!(mask_password("http://h/~0123abcd?secret"), "http://h/***");
    assert_eq!(
        mask_password("--snk=HTTPS://secret@h:1/secret@b?secret"),
        "--snk=HTTPS://***@h:1/***"
    );
}

#[test]
fn mistakes_are_named_without_repeating_the_url() {
    for (rest, word) in [
        (":secret", "no host"),
        ("://u:secret/x@h", "invalid host"),
        ("://a,b/secret", "several hosts"),
        ("://h/secret#secret", "%23"),
        ("://h/secret?exlcude=secret", "looks like exclude"),
        ("://h/secret?headers-file=secret", "looks like header-file"),
        ("://h/secret?batch_size=secret", "looks like batch-bytes"),
        ("://h/secret?sslmode=secret", "looks like ssl-mode"),
        ("://h/secret?batch-bytes=1GiB", "32MiB"),
        ("://h/secret?format=avro", "kafka:"),
        ("://h/secret?topic=secret", "query.topic"),
        ("://h/secret?timeout=0s", "1ms"),
        ("://h/secret?ssl-mode=required", "https://"),
    ] {
        let error = spec(rest).err().unwrap().to_string();
        assert!(error.contains(word) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_header_file_is_read_as_editors_save_it() {
    for text in [
        "A: b: c\nX-Y: 1",
        "\r\n# a token\r\n  a :b: c \t\r\n\r\n\u{feff}x-y:\u{a0}1\r\n",
        "A: b: c\rX-Y: 1\r",
    ] {
        let headers = headers::parse(text, false).unwrap();
        assert_eq!(headers.len(), 2);
        assert!(headers["a"] == "b: c" && headers["x-y"] == "1", "{text:?}");
    }
    for (text, word) in [
        ("\n", "no header"),
        ("a: b\r\nsecret", "no colon in line 2"),
        ("Bearer secret:x", "name"),
        ("secret:", "no value"),
        ("a: “secret”", "ASCII"),
        ("Content-Length: 1", "content-length"),
        ("Authorization: secret", "second login"),
    ] {
        let (why, _) = headers::parse(text, true).unwrap_err();
        assert!(why.contains(word) && !why.contains("secret"), "{why}");
    }
}

#[test]
fn retry_after_counts_in_seconds_or_by_the_endpoints_clock() {
    const DATE: &str = "Thu, 01 Jan 1970 00:01:40 GMT";
    for (retry_after, date, seconds) in [
        (" 7 ", None, Some(7)),
        ("99999999999999999999999", None, Some(3600)),
        ("-1", None, None),
        ("soon", None, None),
        ("NaN", None, None),
        (DATE, None, Some(90)),
        (DATE, Some("Thu Jan  1 00:01:35 1970"), Some(5)),
        (DATE, Some("Thursday, 01-Jan-70 00:02:00 GMT"), Some(0)),
    ] {
        let answer = Answer {
            retry_after: Some(retry_after.into()),
            date: date.map(Into::into),
            ..Answer::default()
        };
        let wait = answer.wait(Duration::from_secs(10));
        assert_eq!(wait, seconds.map(Duration::from_secs), "{retry_after}");
    }
}

#[test]
fn only_an_objection_to_the_lines_gives_a_batch_up() {
    let is_refusal = |&status: &u16| {
        let answer = Answer {
            status,
            ..Answer::default()
        };
        matches!(answer.outcome(), Outcome::Refused(_))
    };
    assert_eq!(
        (100..1000).filter(is_refusal).collect::<Vec<_>>(),
        [400, 413, 422]
    );
}

#[test]
fn secrets_are_hidden_however_an_answer_escapes_them() {
    let mut secrets = Secrets::default();
    secrets.add(b"/hook?sig=k3y%2Fabcdef123456");
    secrets.add(b"pw");
    assert_eq!(
        secrets.hide_in(br#"no K3Y\/abcdef123456, %2Fabcdef123456 or abcdef1... for pw; pwd"#),
        r#"no ***\/***, %*** or ***... for ***; pwd"#
    );
}
