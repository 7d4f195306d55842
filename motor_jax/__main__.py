from motor_jax.cli.main import main

main()
