//! `binspool man` and `binspool completions`.

use std::io::{self, Write};

use binspool_io::stdout::print_text;
use binspool_types::error::Error;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

pub fn completions(shell: Shell, mut cli: Command) -> Result<(), Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "binspool", &mut script);
    print_text(&String::from_utf8_lossy(&script))
}

pub fn man(cli: Command) -> Result<(), Error> {
    let page = man_page(cli).expect("memory takes any write");
    print_text(&String::from_utf8_lossy(&page))
}

/// One page, with a section for each command.
fn man_page(cli: Command) -> io::Result<Vec<u8>> {
    let mut cli = cli.disable_help_subcommand(true);
    cli.build();
    let mut page = Vec::new();
    let whole = Man::new(cli.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    write_after_help(&cli, ".SH", &mut page)?;
    for command in cli.get_subcommands() {
        let (man, mut text) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut text)?;
        man.render_description_section(&mut text)?;
        man.render_options_section(&mut text)?;
        writeln!(
            page,
            ".SH \"BINSPOOL {}\"",
            command.get_name().to_uppercase()
        )?;
        let text = String::from_utf8_lossy(&text);
        page.extend(text.replace(".SH ", ".SS ").bytes());
        write_after_help(command, ".SS", &mut page)?;
    }
    Ok(page)
}

/// The text after a command's options is headings, each with indented lines that keep their shape.
fn write_after_help(command: &Command, heading: &str, page: &mut Vec<u8>) -> io::Result<()> {
    let text = command.get_after_help().map(ToString::to_string);
    for line in text.unwrap_or_default().lines() {
        match line.strip_prefix("  ") {
            Some(line) => {
                let line = line.replace('\\', r"\e").replace('-', r"\-");
                writeln!(page, ".nf\n\\&{}\n.fi", line.replace('\'', r"\(aq"))?;
            }
            None if line.is_empty() => {}
            None => writeln!(
                page,
                "{heading} \"{}\"",
                line.trim_end_matches(':').to_uppercase()
            )?,
        }
    }
    Ok(())
}
