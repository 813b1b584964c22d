mod bugs;
mod command_line;
mod mysqlbinlog;
mod seeds;
mod targets;
