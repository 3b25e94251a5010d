mod faults;
mod model_member;
mod policies;
mod world;
