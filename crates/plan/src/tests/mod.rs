mod machine;
mod profile;
mod requests;
mod totals;
