//! The binary against a directory as `--root`: files, Unit files, settings and commands.

mod bad_input;
mod capture;
mod cgroup_driver;
mod commands;
mod configs;
mod downloads;
mod files;
mod flags;
mod links;
mod moved;
mod open_files;
mod operator;
mod originals;
mod paused;
mod root;
mod saved;
mod settings;
mod shared;
mod shared_text;
mod values;
mod watch;
