mod scripted;
mod spine;
