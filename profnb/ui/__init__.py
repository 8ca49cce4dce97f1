"""What all views and charts share: `View`, its blocks, background work, the theme, and the glue to notebooks."""
